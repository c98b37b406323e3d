"""Telling a simulator's glitch from a large reward that belongs to the task."""

import numpy as np

from outrider.envs.reward_survey import NOTHING
from outrider.state import Stateful
from outrider.system.communicator import Communicator
from outrider.types import Array

WILD = 1e5  # a reward this many times the largest so far is an outlier
CLIP = 30  # an outlier counts as this many times the largest reward
GRACE, SHARE = 4, 0.05  # outliers in more than so many episodes, plus this share, are the task's
MIN_LENGTH = 100  # at most one episode is counted for every so many steps


class OutlierClip(Stateful):
    """Clips rare rewards that would swamp every statistic, and leaves all others as they are."""

    saved = ("largest", "episodes", "outliers")

    def __init__(self) -> None:
        self.largest = 0.0  # the size of the largest reward that was no outlier
        self.episodes, self.outliers = 0.0, 0  # since outliers were last accepted

    def __call__(self, rewards: Array, done: Array, comm: Communicator) -> Array:
        """Return the [T, N] rewards with their outliers clipped."""
        sizes = np.abs(rewards)
        if not self.largest:
            paid = sizes[sizes > NOTHING]
            usual = np.quantile(paid, 0.9, method="lower") if len(paid) else 0
            self.largest = float(max(comm.all_gather(usual)))
        if not self.largest:
            return rewards
        is_wild, ended = sizes > WILD * self.largest, min(done.sum(), done.size / MIN_LENGTH)
        own = ended, is_wild.any(axis=0).sum(), sizes[~is_wild].max(initial=0), sizes.max()
        episodes, outliers, largest_usual, largest = np.array(comm.all_gather(own)).T
        self.episodes += float(episodes.sum())
        self.outliers += int(outliers.sum())
        if self.outliers > GRACE + SHARE * self.episodes:
            self.largest, self.episodes, self.outliers = float(largest.max()), 0, 0
        self.largest = max(self.largest, float(largest_usual.max()))
        return rewards.clip(-CLIP * self.largest, CLIP * self.largest)
