"""A subprocess that steps environments for its parent, and never outlives it."""

import ctypes
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from outrider.core.errors import UsageError
from outrider.envs.gymnasium_backend import GymnasiumBackend

PR_SET_PDEATHSIG = 1


def serve(connection: Connection) -> None:
    backend = None
    while True:
        try:
            method, arguments = connection.recv()
        except (EOFError, ConnectionError):
            break
        if method == "replay":
            arguments += (lambda done, _: connection.send(("progress", done)),)
        try:
            if method == "open":
                backend = GymnasiumBackend(*arguments)
                connection.send(("result", None))
            else:
                connection.send(("result", getattr(backend, method)(*arguments)))
        except UsageError as error:
            connection.send(("usage", str(error)))
        except Exception:
            connection.send(("exception", traceback.format_exc()))
    if backend:
        backend.close()


def follow_parent() -> None:
    """Leave stopping to the parent, which saves first, and die at once if it is killed."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":  # works even if a simulator hangs while it holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


if __name__ == "__main__":
    follow_parent()
    with suppress(ConnectionError):
        serve(Connection(int(sys.argv[1])))
