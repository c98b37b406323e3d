"""Where along a path to start. A segment is the part of a path from one reward to the next."""

import numpy as np

from outrider.explore.go_explore.paths import START_INTERVAL, Path
from outrider.types import Array

AHEAD = 3  # start states: one that is mastered raises the weight of this many before it
MIN_WEIGHT = 0.01  # so that nothing is forgotten
MIN_REACH = 0.2  # so that no segment waits for all before it


def start_weights(path: Path, success_rates: Array) -> Array:
    """Return sampling weights: highest where success is low, but high a few steps later.

    So learning moves backward from each reward. A segment that is seldom reached counts for less.
    """
    padded = np.append(success_rates, np.ones(AHEAD))
    starts = np.arange(len(success_rates)) * START_INTERVAL
    ahead = np.max([padded[n : n + len(success_rates)] for n in range(AHEAD + 1)], axis=0)
    ahead[
        path.collected[np.minimum(starts + AHEAD * START_INTERVAL, len(path))]
        > path.collected[starts]
    ] = 1
    reached = reach_probabilities(path, success_rates)[:-1]
    return np.asarray(((1 - success_rates) * ahead + MIN_WEIGHT) * (reached + MIN_REACH))


def reach_probabilities(path: Path, success_rates: Array) -> Array:
    """Return the chance to reach each start state's segment from a reset, and then the end."""
    begins = np.diff(path.collected[: len(path) : START_INTERVAL], prepend=-np.inf) > 0
    through = np.append(1, np.cumprod(success_rates[begins]))
    return np.asarray(through[np.append(np.cumsum(begins) - 1, -1)])
