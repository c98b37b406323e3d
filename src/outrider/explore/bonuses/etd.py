"""Episodic novelty through temporal distance (Jiang et al. 2025)."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.explore.bonuses.embedding import FEATURES, HIDDEN, Embedded
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.nets.layers import Linear, dense
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array, State

DISCOUNT = 0.99  # of the geometric lag within a pair
REMEMBERED = 1024  # of an episode's observations, the newest


class ETD(Embedded):
    """The least learned distance in time to s', from any earlier observation of the episode."""

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        self.place = dense([FEATURES, HIDDEN], nn.ReLU).append(Linear(HIDDEN, FEATURES, 1.0))
        self.potential = dense([FEATURES, HIDDEN], nn.ReLU).append(Linear(HIDDEN, 1, 1.0))
        self.earlier: list[Array] = []  # the places of each environment's episode so far

    def score(self, rollout: Rollout) -> Tensor:
        before, after = (
            self.place(features).cpu().view(*rollout.shape, -1)
            for features in self.features(rollout, np.arange(rollout.size))
        )
        steps, envs = rollout.shape
        if len(self.earlier) != envs:
            self.earlier = [np.empty((0, FEATURES), np.float32)] * envs
        scores = torch.empty(rollout.shape)
        for env, starts in enumerate(rollout.starts[:-1].T):
            for first, last in pairwise(sorted({0, *np.flatnonzero(starts).tolist(), steps})):
                past = torch.from_numpy(self.earlier[env][: 0 if starts[first] else None])
                seen = torch.cat([past, before[first:last, env]])
                distances = quasimetric(seen, after[first:last, env])
                is_later = torch.ones_like(distances, dtype=torch.bool).tril(-len(past) - 1)
                scores[first:last, env] = distances.masked_fill(is_later, torch.inf).amin(0)
                self.earlier[env] = seen[-REMEMBERED:].numpy()
        return scores

    def loss(self, rollout: Rollout, steps: Array) -> Tensor:
        """Symmetric InfoNCE on c(y) - d(x, y), for pairs in which y follows x in one episode."""
        origins, goals = self.features(rollout, steps, later_steps(rollout, steps))
        logits = self.potential(goals).T - quasimetric(self.place(origins), self.place(goals))
        labels = torch.arange(len(steps), device=logits.device)
        return functional.cross_entropy(logits, labels) + functional.cross_entropy(logits.T, labels)

    def get_extra_state(self) -> State:
        return {"earlier": list(self.earlier)}

    def set_extra_state(self, state: State) -> None:
        self.earlier = [points.copy() for points in state["earlier"]]


def quasimetric(origins: Tensor, goals: Tensor) -> Tensor:
    """d(x, y) = ‖x₁ - y₁‖ + max(x₂ - y₂)₊ over the two halves of a place (Liu et al. 2023).

    Args:
        origins, goals: [n, features] and [m, features]. The result is [n, m].
    """
    both_ways, one_way = (origins[:, None] - goals).chunk(2, dim=-1)
    return (both_ways.square().sum(-1) + 1e-8).sqrt() + one_way.amax(-1).relu()


def later_steps(rollout: Rollout, steps: Array) -> Array:
    """For each step, itself or a later one of its episode in this rollout, by a geometric lag."""
    length, envs = rollout.shape
    ends = np.where(rollout.ended, np.arange(length)[:, None], length - 1)
    last = np.minimum.accumulate(ends[::-1])[::-1].ravel()[steps]
    chance = torch.rand(len(steps), dtype=torch.float64).numpy()
    lags = np.log1p(-chance * (1 - DISCOUNT ** (last - steps // envs + 1))) // np.log(DISCOUNT)
    later: Array = steps + envs * lags.astype(int)
    return later
