"""From each stream's rewards to one advantage, and a λ-return for each value head."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from outrider.learn.returns import generalized_advantages
from outrider.learn.streams import Stream
from outrider.nets.actor_critic import ActorCritic, Inputs
from outrider.nets.moments import Moments, RunningMoments
from outrider.rollout.frames import FrameBuffer
from outrider.rollout.storage import Rollout
from outrider.settings.learning import RewardSettings
from outrider.state import Stateful
from outrider.system.communicator import SINGLE_PROCESS, Communicator, Synchronized
from outrider.types import Array


@dataclass
class Experience:
    """A rollout with what the losses aim at."""

    rollout: Rollout
    rewards: Array  # [T, N, streams], scaled
    values: Array  # [T, N, streams]
    returns: Array  # [T, N, streams]
    advantages: Array  # [T, N]


Critic: TypeAlias = Callable[[FrameBuffer, Array, Array, Tensor], Array]
"""Returns V as [n, streams], for n frame stacks of the pool, episode starts and hidden states."""


@dataclass
class TorchCritic:
    network: ActorCritic
    slice_size: int

    @torch.no_grad()
    def __call__(self, pool: FrameBuffer, stacks: Array, starts: Array, hidden: Tensor) -> Array:
        values = []
        for begin in range(0, len(stacks), self.slice_size):
            rows = slice(begin, begin + self.slice_size)
            observations = pool.observations(stacks[rows])
            inputs = Inputs(observations, pool.send(starts[None, rows])[0], hidden[rows])
            values.append(self.network.values(inputs))
        return torch.cat(values).cpu().numpy()


class AdvantageEstimator(Stateful, Synchronized):
    saved = ("moments",)

    def __init__(
        self,
        network: ActorCritic,
        critic: Critic,
        streams: Sequence[Stream],
        reward: RewardSettings,
        normalization: str,
    ) -> None:
        self.network, self.critic = network, critic
        self.streams, self.normalization = streams, normalization
        self.gae_lambda, self.normalize_values = reward.gae_lambda, reward.normalize_values
        # Without a bonus there is nothing to learn until reward comes, and that raises σ again.
        self.max_value_gain = reward.max_value_gain if len(streams) > 1 else None
        rows = [(each.settings.gamma, each.settings.weight, each.episodic) for each in streams]
        self.gammas, self.weights, self.episodic = map(np.array, zip(*rows, strict=True))
        self.moments = RunningMoments()  # of advantages

    def estimate(self, rollout: Rollout, rewards: Array) -> Experience:
        """With the values from acting. Running statistics take the rollout in here, once."""
        experience = self._estimate(rollout, rewards, rollout.values.cpu().numpy())
        if self.normalization == "running":
            with self.comm.exclusive(self):
                self.moments.update(Moments.of(experience.advantages.ravel()), self.comm)
        if self.normalize_values:
            returns = experience.returns.reshape(rollout.size, -1)
            self.network.value_head.standardize_to(returns, self.max_value_gain)
        return self._normalize(experience)

    def reestimate(self, experience: Experience) -> Experience:
        """With the critic as it is now. Each step's memory stays as it was when acting."""
        rollout = experience.rollout
        stacks, starts = rollout.stacks[:-1].reshape(rollout.size, -1), rollout.starts[:-1].ravel()
        values = self.critic(rollout.pool, stacks, starts, rollout.carries[:-1].flatten(0, 1))
        values_now = values.reshape(experience.values.shape)
        return self._normalize(self._estimate(rollout, experience.rewards, values_now))

    def _estimate(self, rollout: Rollout, rewards: Array, values: Array) -> Experience:
        last = self.critic(
            rollout.pool, rollout.stacks[-1], rollout.starts[-1], rollout.carries[-1]
        )
        next_values = np.concatenate([values[1:], last[None]])
        # An episodic stream that was cut short bootstraps from the true final observation.
        # A non-episodic one always goes on from the next episode's first.
        cut = rollout.ended & ~rollout.terminated
        if cut.any():
            carries = rollout.carries[1:][rollout.to_device(cut)]
            finals = self.critic(rollout.pool, rollout.next_stacks[cut], ~cut[cut], carries)
            next_values[cut] = np.where(self.episodic, finals, next_values[cut])
        outlasting = [each.outlasting for each in self.streams]
        discounts = self.gammas * np.where(rollout.terminated[..., None], outlasting, 1)
        traces = self.gae_lambda * discounts * ~(cut[..., None] & self.episodic)
        each = generalized_advantages(rewards, values, next_values, discounts, traces)
        return Experience(rollout, rewards, values, each + values, each @ self.weights)

    def _normalize(self, experience: Experience) -> Experience:
        raw = experience.advantages
        if self.normalization == "rollout":
            return replace(experience, advantages=standardize([raw], self.comm)[0])
        if self.normalization == "running":
            standard = (raw - self.moments.mean) / (self.moments.std + 1e-8)
            return replace(experience, advantages=standard)
        return experience


def standardize(groups: Sequence[Array], comm: Communicator = SINGLE_PROCESS) -> list[Array]:
    """(A - mean) / (std + 1e-8) for each group, over the like groups of all workers.

    A lone value has no spread, and stays as it is.
    """
    own = np.array([(each.size, each.sum(), np.vdot(each, each)) for each in groups])
    standard, sums = [], np.sum(comm.all_gather(own), 0).tolist()
    for each, (size, total, squares) in zip(groups, sums, strict=True):
        std = math.sqrt(max(squares - total * total / size, 0) / max(size - 1, 1))
        standard.append((each - total / size) / (std + 1e-8) if size > 1 else each)
    return standard
