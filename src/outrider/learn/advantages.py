"""From each stream's rewards to one advantage, and a λ-return for each value head."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from outrider.learn.cost import CostStream
from outrider.learn.discount import LONG_GAMMA, TwoHorizons
from outrider.learn.fading import FadingStream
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

RECENT = 0.98  # how much of the advantages' statistics each rollout keeps, with `recent`
QUIET = 0.5  # a rollout is quiet if its advantages are smaller than this, over the recent ones


@dataclass
class Experience:
    """A rollout with its advantages and value targets."""

    rollout: Rollout
    rewards: Array  # [T, N, streams], scaled
    values: Array  # [T, N, heads]: one for each stream, and then any for the long horizon
    returns: Array  # [T, N, heads]
    advantages: Array  # [T, N]
    pace: float = 1.0  # the share of the learning rate at which the policy learns from it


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
    saved = ("moments", "horizons")

    def __init__(
        self,
        network: ActorCritic,
        critic: Critic,
        streams: Sequence[Stream],
        reward: RewardSettings,
        normalization: str,
    ) -> None:
        self.network, self.critic, self.reward = network, critic, reward
        self.streams, self.normalization = streams, normalization
        # Without a bonus there is nothing to learn until reward comes, and that raises σ again.
        self.max_value_gain = reward.max_value_gain if len(streams) > 1 else None
        self.moments = RunningMoments(decay=RECENT if normalization == "recent" else 1)
        self.horizons = TwoHorizons() if reward.gamma is None else None
        # Each value head's stream. The long horizon's head has the task's reward again.
        self.heads = [*range(len(streams)), *([0] if self.horizons else [])]
        self.gammas = np.array([s.gamma for s in streams] + ([LONG_GAMMA] if self.horizons else []))
        self.episodic = np.array([streams[i].episodic for i in self.heads])

    def estimate(self, rollout: Rollout, rewards: Array) -> Experience:
        """Estimate advantages from the values when acting, and update the running statistics."""
        values = rollout.values.cpu().numpy()
        by_head, returns = self._estimate(rollout, rewards, values)
        if self.horizons:
            self.horizons.observe(rewards[..., 0], by_head[..., 0], by_head[..., -1], self.comm)
            self.horizons.observe_episodes(rollout, self.comm)
        advantages = by_head @ self._weights()
        if self.normalization in ("recent", "running"):
            with self.comm.exclusive(self):
                self.moments.update(Moments.of(advantages.ravel()), self.comm)
        if self.reward.normalize_values:
            targets = returns.reshape(rollout.size, -1)
            self.network.value_head.standardize_to(targets, self.max_value_gain)
        standard = self._normalize(advantages)
        return Experience(rollout, rewards, values, returns, standard, self._pace(standard))

    def reestimate(self, experience: Experience) -> Experience:
        """Estimate them again with the current critic, from the hidden states when acting."""
        rollout, rewards = experience.rollout, experience.rewards
        stacks, starts = rollout.stacks[:-1].reshape(rollout.size, -1), rollout.starts[:-1].ravel()
        values = self.critic(rollout.pool, stacks, starts, rollout.carries[:-1].flatten(0, 1))
        values = values.reshape(experience.values.shape)
        by_head, returns = self._estimate(rollout, rewards, values)
        advantages = self._normalize(by_head @ self._weights())
        return Experience(rollout, rewards, values, returns, advantages, experience.pace)

    def _estimate(self, rollout: Rollout, rewards: Array, values: Array) -> tuple[Array, Array]:
        """Return each head's advantages and λ-returns."""
        pool, hidden, rewards = rollout.pool, rollout.carries, rewards[..., self.heads]
        last = self.critic(pool, rollout.stacks[-1], rollout.starts[-1], hidden[-1])
        next_values = np.concatenate([values[1:], last[None]])
        # At a truncation, an episodic stream bootstraps from the true final observation.
        # A non-episodic one always continues from the next episode's first.
        truncated = rollout.ended & ~rollout.terminated
        if truncated.any():
            stacks, starts = rollout.next_stacks[truncated], np.zeros(truncated.sum(), bool)
            final = self.critic(pool, stacks, starts, hidden[1:][rollout.to_device(truncated)])
            next_values[truncated] = np.where(self.episodic, final, next_values[truncated])
        discounts = self.gammas * ~(rollout.terminated[..., None] & self.episodic)
        traces = discounts * ~(truncated[..., None] & self.episodic)

        # Once a bonus has faded, training its value head would only add noise to the critic.
        is_over = np.array([self.streams[i].is_over for i in self.heads])

        def gae(lam: float) -> Array:
            own = generalized_advantages(rewards, values, next_values, discounts, lam * traces)
            own[..., is_over] = 0
            return own

        gae_lambda, value_lambda = self.reward.gae_lambda, self.reward.value_lambda
        advantages = gae(gae_lambda)
        errors = advantages if value_lambda is None else gae(value_lambda)
        # A critic that has seen few successes may overvalue states that only look like the goal.
        # So the task's advantages then take the larger λ, which trusts the critic less.
        is_early = any(isinstance(s, FadingStream) and s.has_few_successes for s in self.streams)
        if is_early and (value_lambda or 0) > gae_lambda:
            advantages = np.where(np.equal(self.heads, 0), errors, advantages)
        return advantages, values + errors

    def _pace(self, advantages: Array) -> float:
        """Slow down on a rollout in which far less is at stake than in recent ones.

        Adam and clipping take steps of one size whatever the advantages' scale. So the many
        rollouts without a rare disaster or jackpot would outvote the few that have it.
        """
        if self.normalization != "recent" or not self.moments.std:
            return 1.0
        return min(1.0, math.sqrt(np.mean(self.comm.all_gather(advantages.var()))) / QUIET)

    def _weights(self) -> Array:
        weights = np.array([self.streams[i].weight for i in self.heads])
        weights /= 1 + sum(s.weight for s in self.streams if isinstance(s, CostStream))
        if self.horizons:
            weights[[0, -1]] *= 1 - self.horizons.share, self.horizons.share
        return weights

    def _normalize(self, raw: Array) -> Array:
        if self.normalization == "rollout":
            return standardize([raw], self.comm)[0]
        if self.normalization == "recent":
            centered = raw - np.mean(self.comm.all_gather(raw.mean()))
            return np.asarray(centered / (self.moments.std + 1e-8))
        if self.normalization == "running":
            return np.asarray((raw - self.moments.mean) / (self.moments.std + 1e-8))
        return raw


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
