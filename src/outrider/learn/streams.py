"""A stream of reward: the task's own, or a bonus. Each has a value head and a discount."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from outrider.errors import NonFiniteError
from outrider.learn.outliers import OutlierClip
from outrider.learn.returns import discounted_sums
from outrider.nets.moments import Moments, RunningMoments
from outrider.rollout.storage import Rollout
from outrider.settings.learning import GAMMA, StreamSettings
from outrider.state import Stateful
from outrider.system.communicator import Synchronized
from outrider.types import Array, Metrics, State


class Stream(Stateful, Synchronized):
    saved: ClassVar[tuple[str, ...]] = ("sums", "moments", "outlier_clip")
    shared: ClassVar[tuple[str, ...]] = ()  # arrays that asynchronous workers have in common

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
        self.gamma = GAMMA if settings.gamma is None else settings.gamma
        self.outlier_clip = OutlierClip()
        self.largest_reward = 0.0  # along a scouted trajectory
        self.progress = 0.0  # the share of the run that is done

    @property
    def weight(self) -> float:
        """How much its advantage counts."""
        return self.settings.weight

    @property
    def is_over(self) -> bool:
        """Whether its weight is 0 for the rest of the budget."""
        return False

    @property
    def unit(self) -> float:
        """The raw reward that a scaled reward of 1 stands for."""
        if self.settings.scaling != "running":
            return 1 / self.settings.scale
        # A reward that never varies is scaled by its size instead.
        std = max(float(self.moments.std), 0.01 * abs(float(self.moments.mean)), 1e-12)
        return std / self.settings.scale

    def clip(self, rewards: Array) -> Array:
        """Return the rewards' signs if the settings ask for that, or else the rewards.

        After scouting, a penalty becomes its ratio to `largest_reward`, down to -1. As a whole
        -1, the smallest penalty would outweigh any reward that comes after it.
        """
        if self.settings.scaling != "sign":
            return rewards
        signs: Array = np.sign(rewards)
        largest = self.largest_reward
        return np.maximum(signs, np.minimum(rewards, 0) / largest) if largest else signs

    def score(self, rollout: Rollout) -> tuple[Array, Metrics]:
        """Return the scaled reward of each step, as [T, N], and its metrics."""
        raw = self.source(rollout)
        if not np.isfinite(raw).all():
            env = np.argwhere(~np.isfinite(raw))[0, 1]
            raise NonFiniteError(f"non-finite {self.name} in environment {env}")
        rewards, outliers = self.clip(raw), {}
        if self.settings.scaling == "running":
            if self.source is task_reward:
                rewards = self.outlier_clip(rewards, rollout.ended, self.comm)
                outliers = {"outliers": float((rewards != raw).sum())}
            self._update_return_moments(rewards, rollout.starts[:-1])
        if self.centered:
            rewards = rewards - np.mean(self.comm.all_gather(rewards.mean()))
        rewards = rewards / self.unit
        metrics = {"unit": self.unit, **_describe("raw", raw), **_describe("scaled", rewards)}
        return rewards, {f"{self.name}/{key}": value for key, value in (metrics | outliers).items()}

    def state_dict(self) -> State:
        return {**super().state_dict(), "unit": self.unit}  # for `Agent.value`

    def _update_return_moments(self, rewards: Array, starts: Array) -> None:
        discounts = self.gamma * ~(starts & self.episodic)
        sums = discounted_sums(rewards, discounts, self.sums)
        self.sums = sums[-1]
        with self.comm.exclusive(self):
            self.moments.update(Moments.of(sums.ravel()), self.comm)


def task_reward(rollout: Rollout) -> Array:
    return rollout.rewards


def _describe(name: str, values: Array) -> Metrics:
    statistics = {"mean": values.mean(), "std": values.std(), "max": values.max()}
    return {f"{name}_{key}": float(value) for key, value in statistics.items()}
