"""A discount that looks as far ahead as the critic can follow.

A longer horizon is nearer to the return that users want, but its values may be much harder to
learn. So the critic learns the task's reward at two discounts, and the longer one's advantages
replace the shorter one's as far as they add no noise to that of those and of the rewards.

A truncated episode bootstraps, so beyond a time limit delay would seem to cost nothing. Where
episodes are truncated, the horizon is therefore at most the longest of them.
"""

import numpy as np

from outrider.nets.moments import Moments, RunningMoments
from outrider.rollout.storage import Rollout
from outrider.settings.learning import GAMMA
from outrider.state import Stateful
from outrider.system.communicator import Communicator
from outrider.types import Array

LONG_GAMMA = 0.999
QUIET, NOISY = 1.3, 1.8  # the long advantages' standard deviation, over that of the rest


class TwoHorizons(Stateful):
    saved = ("moments", "longest", "has_limit")

    def __init__(self) -> None:
        self.moments = RunningMoments((3,), decay=0.9)
        self.longest, self.has_limit = 1, False

    @property
    def share(self) -> float:
        """The weight of the long advantages, from 0 to 1."""
        rewards, short, long = self.moments.std + 1e-12
        share = np.interp(long / np.hypot(rewards, short), [QUIET, NOISY], [1, 0])
        most = np.interp(1 - 1 / self.longest, [GAMMA, LONG_GAMMA], [0, 1])
        return float(min(share, most) if self.has_limit else share)

    @property
    def gamma(self) -> float:
        """The one discount that the mixture is like, to first order."""
        return GAMMA + self.share * (LONG_GAMMA - GAMMA)

    def observe(self, rewards: Array, short: Array, long: Array, comm: Communicator) -> None:
        """Take in a rollout's rewards, and its advantages at both discounts."""
        self.moments.update(Moments.of(np.stack([rewards, short, long], -1).reshape(-1, 3)), comm)

    def observe_episodes(self, rollout: Rollout, comm: Communicator) -> None:
        longest = max((episode.length for episode in rollout.episodes), default=1)
        self.longest = max(self.longest, *comm.all_gather(longest))
        self.has_limit |= any(comm.all_gather(bool((rollout.ended & ~rollout.terminated).any())))
