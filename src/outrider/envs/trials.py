"""Random play before training, whose findings a run can do without."""

from collections.abc import Iterator
from contextlib import contextmanager

from outrider.system.watchdog import HangError
from outrider.types import Warn


@contextmanager
def trial(purpose: str, warn: Warn) -> Iterator[None]:
    """Go on after an error. If it lasts, training will meet it too, and save what it can."""
    try:
        yield
    except HangError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        warn(f"Random play to {purpose} was cut short by {type(error).__name__}: {cause}")
