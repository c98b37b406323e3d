"""A stream of reward: the task's own, or a bonus. Each has a value head and a discount."""

from collections.abc import Callable

import numpy as np

from outrider.config.settings import StreamSettings
from outrider.core.errors import NonFiniteError
from outrider.core.moments import RunningMoments
from outrider.core.returns import discounted_sums
from outrider.core.state import Stateful
from outrider.core.types import Array, Metrics
from outrider.rollout.record import Rollout


class Stream(Stateful):
    saved = ("sums", "moments", "unit")

    def __init__(
        self,
        name: str,
        source: Callable[[Rollout], Array],
        settings: StreamSettings,
        episodic: bool = True,
        centered: bool = False,
    ) -> None:
        self.name, self.source, self.settings = name, source, settings
        self.episodic, self.centered = episodic, centered
        self.sums: Array = np.zeros(1)  # each environment's discounted sum so far
        self.moments = RunningMoments()  # of those sums
        self.unit = 1 / settings.scale  # the raw reward that a scaled reward of 1 stands for

    def score(self, rollout: Rollout) -> tuple[Array, Metrics]:
        """The scaled reward of each step, as [T, N]."""
        raw = rewards = self.source(rollout)
        if not np.isfinite(raw).all():
            env = np.argwhere(~np.isfinite(raw))[0, 1]
            raise NonFiniteError(f"non-finite {self.name} in environment {env}")
        if self.settings.scaling == "sign":
            rewards = np.sign(rewards)
        elif self.settings.scaling == "running":
            self.unit = (
                self._deviation_of_return(rewards, rollout.starts[:-1]) / self.settings.scale
            )
        if self.centered:
            rewards = rewards - rewards.mean()
        rewards = rewards / self.unit
        metrics = {"unit": self.unit, **_describe("raw", raw), **_describe("scaled", rewards)}
        return rewards, {f"{self.name}/{key}": value for key, value in metrics.items()}

    def _deviation_of_return(self, rewards: Array, starts: Array) -> float:
        discounts = self.settings.gamma * ~(starts & self.episodic)
        sums = discounted_sums(rewards, discounts, self.sums)
        self.sums = sums[-1]
        self.moments.update(sums.ravel())
        # A reward that never varies is scaled by its size instead.
        return max(float(self.moments.std), 0.01 * abs(float(self.moments.mean)), 1e-12)


def task_reward(rollout: Rollout) -> Array:
    return rollout.rewards


def _describe(name: str, values: Array) -> Metrics:
    statistics = {"mean": values.mean(), "std": values.std(), "max": values.max()}
    return {f"{name}_{key}": float(value) for key, value in statistics.items()}
