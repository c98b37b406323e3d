"""The child's end of `system.child`: it holds one object for its parent, and never outlives it."""

import ctypes
import os
import signal
import sys
import threading
import traceback
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from outrider.errors import RunError, UsageError
from outrider.system.signals import ALWAYS, WARNINGS

PR_SET_PDEATHSIG = 1


def serve(connection: Connection, on_leaving: ExitStack) -> None:
    held = None

    def report(*progress: int) -> None:
        connection.send(("progress", progress))

    while True:
        try:
            method, arguments, reports = connection.recv()
        except (EOFError, ConnectionError):
            break
        try:
            if callable(method):
                held, result = method(*arguments), None
                on_leaving.callback(getattr(held, "close", lambda: None))
            else:
                result = getattr(held, method)(*arguments, *[report] * reports)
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
