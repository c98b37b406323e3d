"""Bonuses that give way to the task's reward: late in the run, or once reward is found."""

from collections.abc import Callable

import numpy as np

from outrider.envs.reward_survey import is_penalty, is_success
from outrider.learn.streams import Stream
from outrider.rollout.storage import Rollout
from outrider.settings.learning import StreamSettings
from outrider.types import Array, Metrics

RAMP = 0.25  # the share of the run over which a bonus falls, before it ends
SUCCESSES = 300  # after so many the bonus is gone. Each environment counts once a rollout.
FEW = 20  # with fewer successes than this, the critic cannot yet tell where the reward is
UNAIDED = 100  # a success before the bonus begins counts as so many
WAIT, MAX_WAIT = 0.05, 32_768  # the share of the run before it begins, and the most steps


class BonusStream(Stream):
    """An intrinsic reward whose weight falls to 0 once the share `until` of the run is done."""

    def __init__(
        self,
        source: Callable[[Rollout], Array],
        settings: StreamSettings,
        until: float | None,
        **kinds: bool,
    ) -> None:
        super().__init__("bonus", self._unless_over, settings, **kinds)
        self.bonus, self.until = source, until

    @property
    def weight(self) -> float:
        return self.settings.weight * self._left

    @property
    def is_over(self) -> bool:
        return not self._left

    @property
    def _left(self) -> float:
        if self.until is None:
            return 1.0
        return min(max((self.until - self.progress) / min(RAMP, self.until), 0), 1)

    def score(self, rollout: Rollout) -> tuple[Array, Metrics]:
        rewards, metrics = super().score(rollout)
        return rewards, metrics | {"bonus/weight": self.weight}

    def _unless_over(self, rollout: Rollout) -> Array:
        return np.zeros(rollout.shape) if self.is_over else self.bonus(rollout)


class FadingStream(BonusStream):
    """Its weight falls to 0 as the agent finds steps that beat the `usual` reward.

    The weight is 0 at first, since an agent that finds reward unaided is better off without the
    habits that a bonus teaches. Penalties end that wait, or they would teach it to keep still.

    Avoiding penalties may be all that there is to a task. So if there are any, the weight also
    falls to 0 over the first half of the run, which leaves the second half to the task alone.
    """

    saved = (*Stream.saved, "successes", "has_penalties")
    shared = ("successes", "has_penalties")

    def __init__(
        self,
        source: Callable[[Rollout], Array],
        settings: StreamSettings,
        until: float | None,
        usual: float,
        total_steps: int,
        **kinds: bool,
    ) -> None:
        super().__init__(source, settings, until, **kinds)
        self.usual, self.wait = usual, min(WAIT, MAX_WAIT / total_steps)
        self.successes, self.has_penalties = np.array(0), np.array(False)

    @property
    def weight(self) -> float:
        return 0.0 if self._is_waiting else super().weight

    @property
    def has_few_successes(self) -> bool:
        return 0 < int(self.successes) < FEW

    @property
    def _is_waiting(self) -> bool:
        return self.progress < self.wait and not self.has_penalties

    @property
    def _left(self) -> float:
        by_time = 1 - 2 * self.progress * bool(self.has_penalties)
        return max(1 - int(self.successes) / SUCCESSES, 0) * max(by_time, 0) * super()._left

    def score(self, rollout: Rollout) -> tuple[Array, Metrics]:
        found = is_success(rollout.rewards, rollout.terminated, self.usual).any(axis=0)
        own = int(found.sum()), bool(is_penalty(rollout.rewards, self.usual).any())
        for successes, has_penalties in self.comm.all_gather(own):
            with self.comm.exclusive(self):
                self.has_penalties = np.array(self.has_penalties | has_penalties)
                worth = UNAIDED if self._is_waiting else 1
                self.successes = np.array(self.successes + worth * successes)
        rewards, metrics = super().score(rollout)
        return rewards, metrics | {"bonus/successes": int(self.successes)}
