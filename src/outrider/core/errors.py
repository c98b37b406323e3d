"""The errors that are reported as a message rather than a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UsageError(ValueError):
    """The user's mistake. The message names the cause and the remedy."""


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
