"""A limit on cost: one more stream, whose weight is a Lagrange multiplier.

Plain gradient ascent on the multiplier is an integrator, and so is the policy, so the two circle
each other. A proportional term damps that (Stooke et al. 2020). Both terms act on the logarithm,
with a relative error, so that no scale of reward or cost needs tuning.
"""

import math

import numpy as np

from outrider.envs.episodes import COST
from outrider.errors import UsageError
from outrider.learn.streams import Stream
from outrider.rollout.storage import Rollout
from outrider.settings.learning import StreamSettings
from outrider.types import Array, Metrics

PROPORTIONAL = 2.0
PER_UPDATE, PER_EPISODE = 0.05, 0.5  # the integral's gain is the lower, since episodes report late
MAX_INTEGRAL = 6.0
MARGIN = 0.05  # it aims this share under the limit, so that noise seldom takes it over
EPISODES = 16  # over which the cost is averaged, at least


class CostStream(Stream):
    saved = (*Stream.saved, "integral", "recent", "highest", "unreported")
    shared = ("integral",)

    def __init__(self, limit: float, gamma: float | None) -> None:
        settings = StreamSettings(scaling="running").model_copy(update={"gamma": gamma})
        super().__init__(COST, lambda rollout: -rollout.costs, settings)
        self.limit, self.highest = limit, 0.0  # the highest mean cost so far
        self.integral: Array = np.array(-1.0)
        self.recent: list[float] = []  # the costs of the latest episodes
        self.unreported: int | None = 0  # the episodes without a cost, until one has had one

    @property
    def weight(self) -> float:
        return math.exp(self.integral + PROPORTIONAL * self._error())

    def score(self, rollout: Rollout) -> tuple[Array, Metrics]:
        own = [episode.cost for episode in rollout.episodes]
        if costs := [cost for rank in self.comm.all_gather(own) for cost in rank]:
            self._require_costs(costs, num_envs := rollout.shape[1] * self.comm.size)
            self._update_multiplier([cost or 0.0 for cost in costs], num_envs)
        rewards, metrics = super().score(rollout)
        metrics |= {"cost/multiplier": self.weight, "cost/limit": self.limit}
        if self.recent:
            metrics["cost/mean"] = float(np.mean(self.recent))
        return rewards, metrics

    def _require_costs(self, costs: list[float | None], num_envs: int) -> None:
        is_silent = self.unreported is not None and all(cost is None for cost in costs)
        self.unreported = (self.unreported or 0) + len(costs) if is_silent else None
        if (self.unreported or 0) >= max(EPISODES, num_envs):
            raise UsageError(
                f'--cost-limit is set, but none of {self.unreported} episodes had info["cost"].'
                " Give that number at each step, also where it is 0."
            )

    def _update_multiplier(self, costs: list[float], num_envs: int) -> None:
        self.recent = [*self.recent, *costs][-max(len(costs), EPISODES) :]
        self.highest = max(self.highest, abs(float(np.mean(self.recent))))
        gain = min(PER_UPDATE, PER_EPISODE * len(costs) / num_envs)
        with self.comm.exclusive(self):
            integral = self.integral + gain * self._error()
            self.integral = np.array(np.clip(integral, -MAX_INTEGRAL, MAX_INTEGRAL))

    def _error(self) -> float:
        """Return how far the cost is over its aim, from -1 to 1."""
        if not self.recent:
            return 0.0
        excess = np.mean(self.recent) - (1 - MARGIN) * self.limit
        scale = max(self.limit, MARGIN * self.highest, 1e-12)  # the limit may be 0
        return float(np.clip(excess / scale, -1, 1))
