"""An object that lives in a subprocess: some environments, a worker, or a sweep's trial.

Unlike multiprocessing, this neither forks torch's threads nor runs the user's script again.
"""

import ctypes
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from outrider.errors import RunError, UsageError
from outrider.system.signals import ALWAYS, WARNINGS
from outrider.system.watchdog import POLL_SECONDS, SECONDS_TO_START

SECONDS_TO_EXIT = 3
Method = str | Callable[..., Any]
PR_SET_PDEATHSIG = 1


class ChildError(RunError):
    """A subprocess died, hung, or raised something that is not one of Outrider's own errors."""


def obstacle_to_sending(value: Any) -> str | None:
    """Return why `value` cannot be sent to a subprocess, or None if it can."""
    if sys.platform == "win32":
        return "Windows is not supported"
    try:
        cloudpickle.dumps(value)
    except Exception as error:
        return f"your code cannot be sent to one ({error})"
    return None


class Child:
    """A subprocess. On Linux it dies with the thread that made it. `setting` names `timeout`."""

    def __init__(
        self, name: str, timeout: float | None = None, setting: str = "", files: Sequence[int] = ()
    ) -> None:
        self.name, self.timeout, self.setting = name, timeout, setting
        self._next_timeout = timeout and max(timeout, SECONDS_TO_START)
        ours, theirs = socket.socketpair()
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "outrider.system.child", str(theirs.fileno())],
                pass_fds=[theirs.fileno(), *files],
                stdin=subprocess.PIPE,  # never written to: its end tells that the parent is gone
                stdout=2,
                env={**os.environ, **threads, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        self.connection = Connection(ours.detach())

    def send(self, method: Method, *arguments: Any, reports: bool = False) -> None:
        """Have a callable make the object, or call one of its methods by name.

        With `reports`, the method gets one more argument: a function that tells its progress.
        """
        with suppress(ConnectionError):  # `receive` reports a dead child
            self.connection.send_bytes(cloudpickle.dumps((method, arguments, reports)))

    def receive(self, progress: Callable[..., None] = lambda *_: None) -> Any:
        """Wait for the call that was sent, and return its result."""
        while True:
            try:
                if not self._has_answer():
                    self.process.kill()
                    raise ChildError(
                        f"{self.name} hung: no answer in {self._next_timeout:g} s. If it is just"
                        f" slow, raise --{self.setting}."
                    )
                kind, value = self.connection.recv()
            except (EOFError, ConnectionError):
                raise ChildError(f"{self.name} died with status {self.end()}.") from None
            self._next_timeout = self.timeout
            match kind:
                case "result":
                    return value
                case "progress":
                    progress(*value)
                case "error":
                    raise value
                case _:
                    raise ChildError(f"{self.name} raised an exception:\n\n{value}")

    def call(self, method: Method, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def dismiss(self) -> None:
        """Make the subprocess close its object and exit, even in the middle of a call."""
        self.process.send_signal(signal.SIGVTALRM)  # one that no scheduler sends

    def _has_answer(self) -> bool:
        """Wait in short polls, so that time spent suspended counts as one poll at most."""
        if not self._next_timeout:
            return self.connection.poll(None)
        polls = math.ceil(min(self._next_timeout, 1e6) / POLL_SECONDS)
        return any(self.connection.poll(POLL_SECONDS) for _ in range(polls))

    def end(self) -> int:
        """Let the subprocess close its object and exit, or else kill it. Return its exit status."""
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(SECONDS_TO_EXIT)
        self.process.kill()
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait()


def end_all(children: Sequence[Child]) -> None:
    for child in children:  # first tell them all, so that they exit side by side
        child.connection.close()
    for child in children:
        child.end()


def serve(connection: Connection, on_leaving: ExitStack) -> None:
    """In the subprocess: answer the parent's calls until it hangs up."""
    served = None

    def report(*progress: int) -> None:
        connection.send(("progress", progress))

    while True:
        try:
            method, arguments, reports = connection.recv()
        except (EOFError, ConnectionError):
            break
        try:
            if callable(method):
                served, result = method(*arguments), None
                on_leaving.callback(getattr(served, "close", lambda: None))
            else:
                result = getattr(served, method)(*arguments, *([report] if reports else []))
            connection.send(("result", result))
        except (UsageError, RunError) as error:
            connection.send(("error", error))
        except Exception:
            connection.send(("exception", traceback.format_exc()))


def follow_parent() -> None:
    """Leave stopping to the parent, which saves first, and die at once if it is killed."""
    for number in (*ALWAYS, *WARNINGS):
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to a simulator's processes
    signal.signal(signal.SIGVTALRM, lambda *_: sys.exit(128 + signal.SIGTERM))  # `Child.dismiss`
    if sys.platform == "linux":  # works even if a simulator hangs while it holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


if __name__ == "__main__":
    follow_parent()
    with suppress(ConnectionError, KeyboardInterrupt), ExitStack() as stack:
        serve(Connection(int(sys.argv[1])), stack)
