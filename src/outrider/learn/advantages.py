"""From each stream's rewards to one advantage, and a λ-return for each value head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from outrider.core.moments import Moments, RunningMoments
from outrider.core.returns import advantages
from outrider.core.state import Stateful
from outrider.core.team import ALONE, Member, Team
from outrider.core.types import Array
from outrider.nets.actor_critic import ActorCritic, Inputs
from outrider.rollout.record import Rollout


class Discounting(NamedTuple):
    """How one stream enters the estimate."""

    gamma: float
    weight: float
    episodic: bool


@dataclass
class Experience:
    """A rollout with what the losses aim at."""

    rollout: Rollout
    rewards: Array  # [T, N, streams], scaled
    values: Array  # [T, N, streams]
    returns: Array  # [T, N, streams]
    advantages: Array  # [T, N]


class Estimator(Stateful, Member):
    saved = ("moments",)

    def __init__(
        self,
        network: ActorCritic,
        streams: Sequence[Discounting],
        gae_lambda: float,
        normalization: str,
        normalize_values: bool,
        chunk: int,
    ) -> None:
        self.network, self.gae_lambda, self.chunk = network, gae_lambda, chunk
        self.gammas, self.weights, self.episodic = map(np.array, zip(*streams, strict=True))
        self.normalization, self.normalize_values = normalization, normalize_values
        self.moments = RunningMoments()  # of advantages

    def estimate(self, rollout: Rollout, rewards: Array) -> Experience:
        """With the values from acting. Running statistics take the rollout in here, once."""
        experience = self._estimate(rollout, rewards, rollout.values.cpu().numpy())
        if self.normalization == "running":
            with self.team.turn(self):
                self.moments.update(Moments.of(experience.advantages.ravel()), self.team)
        if self.normalize_values:
            self.network.value_head.standardize_to(experience.returns.reshape(rollout.size, -1))
        return self._normalize(experience)

    @torch.no_grad()
    def reestimate(self, experience: Experience) -> Experience:
        """With the critic as it is now. Each step's memory stays as it was when acting."""
        rollout = experience.rollout
        chunks = np.split(np.arange(rollout.size), range(self.chunk, rollout.size, self.chunk))
        values = torch.cat([self.network.values(rollout.inputs(steps[None])) for steps in chunks])
        values_now = values.cpu().numpy().reshape(experience.values.shape)
        return self._normalize(self._estimate(rollout, experience.rewards, values_now))

    def _estimate(self, rollout: Rollout, rewards: Array, values: Array) -> Experience:
        last = self._values(rollout, rollout.stacks[-1], rollout.starts[-1], rollout.carries[-1])
        next_values = np.concatenate([values[1:], last[None]])
        # An episodic stream that was cut short bootstraps from the true final observation.
        # A non-episodic one always goes on from the next episode's first.
        cut = rollout.ended & ~rollout.terminated
        if cut.any():
            carries = rollout.carries[1:][rollout.to_device(cut)]
            finals = self._values(rollout, rollout.next_stacks[cut], ~cut[cut], carries)
            next_values[cut] = np.where(self.episodic, finals, next_values[cut])
        discounts = self.gammas * ~(rollout.terminated[..., None] & self.episodic)
        traces = self.gae_lambda * discounts * ~(cut[..., None] & self.episodic)
        each = advantages(rewards, values, next_values, discounts, traces)
        return Experience(rollout, rewards, values, each + values, each @ self.weights)

    @torch.no_grad()
    def _values(self, rollout: Rollout, stacks: Array, starts: Array, carry: torch.Tensor) -> Array:
        values = []
        for begin in range(0, len(stacks), self.chunk):
            rows = slice(begin, begin + self.chunk)
            observations = rollout.pool.observations(stacks[rows])
            inputs = Inputs(observations, rollout.to_device(starts[None, rows]), carry[rows])
            values.append(self.network.values(inputs))
        return torch.cat(values).cpu().numpy()

    def _normalize(self, experience: Experience) -> Experience:
        raw = experience.advantages
        if self.normalization == "rollout":
            return replace(experience, advantages=standardize([raw], self.team)[0])
        if self.normalization == "running":
            return replace(
                experience, advantages=(raw - self.moments.mean) / (self.moments.std + 1e-8)
            )
        return experience


def standardize(groups: Sequence[Array], team: Team = ALONE) -> list[Array]:
    """Each group with zero mean and unit deviation, taken over the whole team's like groups.

    A lone value has neither, and stays as it is.
    """
    own = np.array([(each.size, each.sum(), np.vdot(each, each)) for each in groups])
    standard = []
    for each, (size, total, squares) in zip(
        groups, np.sum(team.gather(own), 0).tolist(), strict=True
    ):
        deviation = math.sqrt(max(squares - total * total / size, 0) / max(size - 1, 1))
        standard.append((each - total / size) / (deviation + 1e-8) if size > 1 else each)
    return standard
