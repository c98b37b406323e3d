"""Messages that show the user's own line of code."""

import linecache
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np

from outrider.envs.families.base import Env
from outrider.errors import UsageError

LIBRARIES = Path(__file__).parents[2], Path(np.__file__).parent, Path(gym.__file__).parent


@contextmanager
def naming_the_line(env: Env) -> Iterator[None]:
    """Around the user's functions, run as Python. Turn what they raise into a message."""
    try:
        yield
    except (ArithmeticError, IndexError, NameError, ValueError, AssertionError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not any(map(Path(f.filename).is_relative_to, LIBRARIES))]
        if isinstance(error, UsageError) or not own:
            raise
        name, where = type(env.unwrapped).__name__, quote(own[-1].filename, own[-1].lineno or 0)
        remedy = "Keep the index within its array." if isinstance(error, IndexError) else ""
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise UsageError(f"{name} failed at {where}{cause}. {remedy}".rstrip()) from error


def quote(file: str, line: int) -> str:
    """Return a line's place, and then its text on a line of its own."""
    linecache.checkcache(file)
    return f"{file}, line {line}:\n    {linecache.getline(file, line).strip()}\n"
