"""The errors that are reported as a message rather than a traceback."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class UsageError(ValueError):
    """A mistake in the input. The message names the cause and the remedy."""


class UntrustedCodeError(UsageError):
    """A file names code that this user has not. The command adds the line that would run it."""


class RunError(RuntimeError):
    """Training cannot go on. The last checkpoint is whole."""


class NonFiniteError(RunError):
    """A bonus, loss or gradient is NaN or infinite. The runner adds where and when."""


def suggest(name: str, valid: Iterable[str], cutoff: float = 0.5) -> str:
    """A sentence that offers the valid name nearest to `name`, or nothing if none is near."""
    by_lowercase = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(name.lower()[:200], by_lowercase, n=1, cutoff=cutoff)
    return f" Did you mean {by_lowercase[nearest[0]]}?" if nearest else ""


def require(module: str, package: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f'{purpose} needs {package}. Install it with: pip install "{package}"'
        ) from error


@contextmanager
def fitting_checkpoint() -> Iterator[None]:
    """Around loading a whole checkpoint into objects, which a user's edited class may not match."""
    try:
        yield
    except (RuntimeError, LookupError) as error:
        raise UsageError(
            f"the checkpoint does not fit the network ({' '.join(str(error).split())[:300]}). If"
            " the run uses a class of your own, restore it as it was."
        ) from None
