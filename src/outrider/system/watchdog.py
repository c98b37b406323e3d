"""Ending a call that hangs in this process."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic

from outrider.errors import RunError
from outrider.system.signals import handling, is_from_signal

POLL_SECONDS, SECONDS_TO_UNWIND = 0.25, 5
SECONDS_TO_START = 60  # at least, whatever the timeout: imports are slow on a busy machine

rescues: list[Callable[[str], None]] = []
"""Called with the cause, on another thread, if a hung call cannot be interrupted."""


class HangError(RunError):
    """A call, or a subprocess, gave no answer in time."""


class _Interruption(BaseException):
    """Not an Exception, which the hung code might catch."""


class Watchdog:
    """A context for one call at a time. It raises a RunError if that takes over `seconds`."""

    def __init__(self, name: str, seconds: float | None, setting: str) -> None:
        self.name, self.seconds, self._setting = name, seconds, setting
        self._since: float | None = None
        self._allowed = self._next_allowed = seconds or 0.0
        self._closed, self._stack = threading.Event(), ExitStack()
        self._is_main = threading.current_thread() is threading.main_thread()
        if seconds and sys.platform != "win32":
            # By default SIGURG does nothing, so one that comes late is harmless.
            self._stack.enter_context(
                handling([signal.SIGURG] if self._is_main else [], _interrupt)
            )
            threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self) -> None:
        self._allowed, self._next_allowed = self._next_allowed, self.seconds or 0.0
        self._since = monotonic()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._since = None
        if isinstance(error, _Interruption):
            raise HangError(self._cause()) from error
        if isinstance(error, SystemExit) and not is_from_signal(error):
            raise RunError(
                f"{self.name} called sys.exit({error.code!r}). To end an episode, return"
                " terminated or truncated."
            ) from error

    def starting(self) -> "Watchdog":
        """For the next call, which may take longer."""
        self._next_allowed = max(self._next_allowed, SECONDS_TO_START)
        return self

    def close(self) -> None:
        self._closed.set()
        self._stack.close()

    def _cause(self) -> str:
        return (
            f"{self.name} hung: no answer in {self._allowed:g} s. If it is just slow, raise"
            f" --{self._setting}."
        )

    def _watch(self) -> None:
        """Count polls and not seconds, since the clock also runs while the process is suspended."""
        since, polls = None, 0
        while not self._closed.wait(POLL_SECONDS):
            since, polls = self._since, polls + 1 if since == self._since else 0
            if since is None or polls * POLL_SECONDS < self._allowed:
                continue
            if self._is_main:
                _overdue.append((self, since))
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            if self._closed.wait(SECONDS_TO_UNWIND) or self._since != since:
                continue
            for rescue in rescues:
                rescue(self._cause())
            print(f"outrider: error: {self._cause()}", file=sys.stderr, flush=True)
            if self._is_main:
                os._exit(1)
            return


_overdue: list[tuple[Watchdog, float]] = []


def _interrupt(*_: object) -> None:
    while _overdue:
        watchdog, since = _overdue.pop()
        if watchdog._since == since:  # the call may have ended just now
            raise _Interruption
