"""The `outrider` command: parse, call the API, print."""

import gc
import io
import os
import shlex
import signal
import sys
from collections.abc import Sequence

from outrider.cli import commands
from outrider.cli.parser import parse
from outrider.errors import RunError, UntrustedCodeError, UsageError
from outrider.system.signals import exit_on, handling, stopping_signals


def script() -> int:
    """`main`, in a process of its own. Most of its objects are modules', and live to the end."""
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack some of the user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Gives the exit status: 0 done, 1 failed, 2 the user's mistake, 130 or 143 a signal."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    words = sys.argv[1:] if argv is None else argv
    try:
        with handling(stopping_signals(), exit_on):
            command, options, settings = parse(words)
            getattr(commands, command)(settings, **options)
    except (UsageError, RunError) as error:
        print(f"outrider: error: {error}", file=sys.stderr)
        if isinstance(error, UntrustedCodeError):
            print(f"  outrider {shlex.join(words)} --trust-code", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
