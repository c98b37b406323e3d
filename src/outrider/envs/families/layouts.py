"""A MiniGrid reset that always ends.

Layouts are drawn by rejection, in loops with no limit. BabyAI looks for a place where the agent
faces no object, and a crowded room may have none. Every such loop draws random numbers, so
counting the draws finds it without a clock, and leaves every other layout as it was.
"""

from itertools import count
from typing import Any

import gymnasium as gym

from outrider.errors import UsageError

MAX_DRAWS = 200_000  # for one layout
ATTEMPTS = 4


class _NoLayoutError(Exception):
    """Not a RecursionError, which BabyAI catches in another endless loop."""


class BoundedReset(gym.Wrapper[Any, Any, Any, Any]):
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        for _ in range(ATTEMPTS):
            try:
                return self._attempt(seed, options)
            except _NoLayoutError:
                seed = None  # the generator goes on from where it is
        raise UsageError(
            f"{type(self.unwrapped).__name__} finds no layout that fits its rules. Give it larger"
            " rooms or fewer objects, with --env-kwargs."
        )

    def _attempt(self, seed: int | None, options: Any) -> tuple[Any, dict[str, Any]]:
        level: Any = self.unwrapped
        draw, draws = level._rand_int, count()

        def counted(low: int, high: int) -> Any:
            if next(draws) > MAX_DRAWS:
                raise _NoLayoutError
            return draw(low, high)

        level._rand_int = counted
        try:
            return self.env.reset(seed=seed, options=options)
        finally:
            del level._rand_int  # steps stay as fast, and the level can be copied
