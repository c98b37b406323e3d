"""Where along a path to practise, from the chance of reaching the next reward from each mark."""

import numpy as np

from outrider.scouting.paths import MARK, Path
from outrider.types import Array

AHEAD = 3  # marks, over which one that is mastered makes those before it worth trying
ANY_MARK, ANY_LEG = 0.01, 0.2  # so that nothing is forgotten, and no leg waits for all before it


def worth_of_marks(path: Path, chances: Array) -> Array:
    """Most where tries fail but those from just after succeed, so that learning moves backward.

    A leg is worth less while the agent seldom gets to it.
    """
    padded, starts = np.append(chances, np.ones(AHEAD)), np.arange(len(chances)) * MARK
    ahead = np.max([padded[n : n + len(chances)] for n in range(AHEAD + 1)], axis=0)
    ahead[path.gains[np.minimum(starts + AHEAD * MARK, len(path))] > path.gains[starts]] = 1
    reached = chances_to_reach(path, chances)[:-1]
    return np.asarray(((1 - chances) * ahead + ANY_MARK) * (reached + ANY_LEG))


def chances_to_reach(path: Path, chances: Array) -> Array:
    """Each mark's leg, and then the end: the product of earlier legs' chances from their start."""
    begins = np.diff(path.gains[: len(path) : MARK], prepend=-np.inf) > 0
    through = np.append(1, np.cumprod(chances[begins]))
    return np.asarray(through[np.append(np.cumsum(begins) - 1, -1)])
