"""An object that lives in a subprocess: some environments, a worker, or a sweep's trial.

Unlike multiprocessing, this neither forks torch's threads nor runs the user's script again.
"""

import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from outrider.errors import RunError
from outrider.system.watchdog import SECONDS_BETWEEN_LOOKS, SECONDS_TO_START

SECONDS_TO_EXIT = 3
Method = str | Callable[..., Any]


class ChildError(RunError):
    """A subprocess died, hung, or raised something that is not one of Outrider's own errors."""


def obstacle_to_sending(value: Any) -> str | None:
    """Why `value` cannot go to a subprocess, if it cannot."""
    if sys.platform == "win32":
        return "Windows is not supported"
    try:
        cloudpickle.dumps(value)
    except Exception as error:
        return f"your code cannot be sent to one ({error})"
    return None


class Child:
    """On Linux it dies with the thread that made it. `setting` is the one that sets `timeout`."""

    def __init__(
        self, name: str, timeout: float | None = None, setting: str = "", files: Sequence[int] = ()
    ) -> None:
        self.name, self.timeout, self.setting = name, timeout, setting
        self._patience = timeout and max(timeout, SECONDS_TO_START)
        ours, theirs = socket.socketpair()
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "outrider.system.serving", str(theirs.fileno())],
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
        """The result of the call that was sent."""
        while True:
            try:
                if not self._answers():
                    self.process.kill()
                    raise ChildError(
                        f"{self.name} hung: no answer in {self._patience:g} s. If it is just"
                        f" slow, raise --{self.setting}."
                    )
                kind, value = self.connection.recv()
            except (EOFError, ConnectionError):
                raise ChildError(f"{self.name} died with status {self.end()}.") from None
            self._patience = self.timeout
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
        """Have it close its object and exit, in the middle of a call."""
        self.process.send_signal(signal.SIGVTALRM)  # one that no scheduler sends

    def _answers(self) -> bool:
        """It waits in short turns, so that time spent suspended counts as one at most."""
        if not self._patience:
            return self.connection.poll(None)
        turns = math.ceil(min(self._patience, 1e6) / SECONDS_BETWEEN_LOOKS)
        return any(self.connection.poll(SECONDS_BETWEEN_LOOKS) for _ in range(turns))

    def end(self) -> int:
        """Let it close its object and exit, or else kill it. Gives its exit status."""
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
