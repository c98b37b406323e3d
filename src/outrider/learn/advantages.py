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
    """A rollout with its advantages and value targets."""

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
        self.gammas = np.array([stream.settings.gamma for stream in streams])
        self.weights = np.array([stream.settings.weight for stream in streams])
        self.episodic = np.array([stream.episodic for stream in streams])
        self.moments = RunningMoments()  # of advantages

    def estimate(self, rollout: Rollout, rewards: Array) -> Experience:
        """Estimate advantages from the values when acting, and update the running statistics."""
        experience = self._estimate(rollout, rewards, rollout.values.cpu().numpy())
        if self.normalization == "running":
            with self.comm.exclusive(self):
                self.moments.update(Moments.of(experience.advantages.ravel()), self.comm)
        if self.normalize_values:
            returns = experience.returns.reshape(rollout.size, -1)
            self.network.value_head.standardize_to(returns, self.max_value_gain)
        return self._normalize(experience)

    def reestimate(self, experience: Experience) -> Experience:
        """Estimate them again with the current critic, from the hidden states when acting."""
        rollout = experience.rollout
        stacks, starts = rollout.stacks[:-1].reshape(rollout.size, -1), rollout.starts[:-1].ravel()
        values = self.critic(rollout.pool, stacks, starts, rollout.carries[:-1].flatten(0, 1))
        values_now = values.reshape(experience.values.shape)
        return self._normalize(self._estimate(rollout, experience.rewards, values_now))

    def _estimate(self, rollout: Rollout, rewards: Array, values: Array) -> Experience:
        pool, hidden = rollout.pool, rollout.carries
        last = self.critic(pool, rollout.stacks[-1], rollout.starts[-1], hidden[-1])
        next_values = np.concatenate([values[1:], last[None]])
        # At a truncation, an episodic stream bootstraps from the true final observation.
        # A non-episodic one always continues from the next episode's first.
        truncated = rollout.ended & ~rollout.terminated
        if truncated.any():
            stacks, starts = rollout.next_stacks[truncated], np.zeros(truncated.sum(), bool)
            final = self.critic(pool, stacks, starts, hidden[1:][rollout.to_device(truncated)])
            next_values[truncated] = np.where(self.episodic, final, next_values[truncated])
        at_termination = [stream.terminal_bootstrap for stream in self.streams]
        discounts = self.gammas * np.where(rollout.terminated[..., None], at_termination, 1)
        traces = self.gae_lambda * discounts * ~(truncated[..., None] & self.episodic)
        advantages = generalized_advantages(rewards, values, next_values, discounts, traces)
        return Experience(rollout, rewards, values, advantages + values, advantages @ self.weights)

    def _normalize(self, experience: Experience) -> Experience:
        raw = experience.advantages
        if self.normalization == "rollout":
            return replace(experience, advantages=standardize([raw], self.comm)[0])
        if self.normalization == "running":
            standard = (raw - self.moments.mean) / (self.moments.std + 1e-8)
            return replace(experience, advantages=standard)
        return experience


def standardize(groups: Sequence[Array], comm: Communicator = SINGLE_PROCESS) -> list[Array]:
    """Return (A - mean) / (std + 1e-8) for each group, pooled with that group of other workers.

    A single value has no standard deviation, and stays as it is.
    """
    local = np.array([(group.size, group.sum(), np.vdot(group, group)) for group in groups])
    standard, sums = [], np.sum(comm.all_gather(local), 0).tolist()
    for group, (size, total, squares) in zip(groups, sums, strict=True):
        std = math.sqrt(max(squares - total * total / size, 0) / max(size - 1, 1))
        standard.append((group - total / size) / (std + 1e-8) if size > 1 else group)
    return standard
