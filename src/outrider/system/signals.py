"""Turning the signals that end a process into a request to save and stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

ALWAYS = (signal.SIGINT, signal.SIGTERM)
# A closed terminal, and schedulers' warnings. These are left alone if the user has set them.
WARNINGS = [s for s in signal.Signals if s.name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")]
SECONDS_OF_GRACE = 10  # torchrun and Kubernetes kill after 30


def stopping_signals() -> list[signal.Signals]:
    """Return the signals that this thread should handle."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [*ALWAYS, *(s for s in WARNINGS if signal.getsignal(s) in (signal.SIG_DFL, exit_on))]


def usual_effect(number: int) -> BaseException:
    """Return the exception with which a signal ends the program."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def is_from_signal(error: SystemExit) -> bool:
    return error.code in [128 + number for number in (*ALWAYS, *WARNINGS)]


def exit_on(number: int, _: object) -> None:
    """Handle a signal when there is nothing to save, but things to close."""
    raise usual_effect(number)


@contextmanager
def handling(numbers: list[signal.Signals], handler: Callable[[int, Any], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)


@contextmanager
def deferred_signals() -> Iterator[list[signal.Signals]]:
    """Collect signals in the yielded list. On leaving, the first one takes its usual effect.

    It does so at once on a second SIGINT, and when the seconds of grace have passed.
    """
    received: list[signal.Signals] = []
    left, overdue, main = threading.Event(), threading.Event(), threading.get_ident()

    def insist() -> None:
        if not left.wait(SECONDS_OF_GRACE):
            overdue.set()
            signal.pthread_kill(main, received[0])

    def handle(number: int, _: object) -> None:
        if received and (number == signal.SIGINT or overdue.is_set()):
            overdue.clear()  # once, so that the saving which follows is left in peace
            raise usual_effect(received[0])
        received.append(signal.Signals(number))
        if len(received) == 1 and hasattr(signal, "pthread_kill"):
            threading.Thread(target=insist, daemon=True).start()

    with handling(stopping_signals(), handle):
        try:
            yield received
        finally:
            left.set()
    if received:
        raise usual_effect(received[0])


def is_notebook() -> bool:
    """Return whether this process is the kernel of Jupyter, Colab or an editor."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


def returning_on_interrupt() -> AbstractContextManager[None]:
    """Suppress an interrupt in a notebook, so that the cell returns the work that was saved."""
    return suppress(KeyboardInterrupt) if is_notebook() else nullcontext()
