"""Actors choose the actions of a rollout: from the network's policy, or at random."""

from abc import ABC, abstractmethod
from collections import deque
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from outrider.envs.contract import BlockActing
from outrider.nets.actor_critic import ActorCritic, Decision
from outrider.nets.layers import Tensors
from outrider.rollout.feeds import Feed
from outrider.spaces.actions import Actions
from outrider.spaces.fields import MASK
from outrider.state import Stateful
from outrider.system.devices import upload
from outrider.types import Array


class Decisions(NamedTuple):
    """What an actor decided in a whole rollout, in the shapes that `Rollout` documents."""

    carries: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor


class Acting(Protocol):
    """An actor at work on one rollout."""

    def act(self, t: int) -> Array | Tensor:
        """Return the actions of step t, for the environments."""

    def carry(self, t: int) -> Tensor:
        """Return the hidden state before step t. Until that step, writing to it changes it."""

    def finish(self) -> Decisions:
        """Return the decisions of the steps so far. Any rows after those mean nothing."""


class Actor(Stateful, ABC):
    carry_size = 0  # the width of the hidden state

    @abstractmethod
    def begin(self, feed: Feed, hidden: Tensor) -> Acting:
        """Begin a rollout from this hidden state."""

    def next_rollout(self) -> None:
        """Get ready for a rollout that will be learned from."""

    def in_blocks(self) -> BlockActing | None:
        """Return the rollout that has just begun as compiled code, if this actor has that."""
        return None


class StepActor(Actor):
    """Decides one step at a time, in torch."""

    def begin(self, feed: Feed, hidden: Tensor) -> Acting:
        return _TorchActing(self, feed, hidden)

    @abstractmethod
    def act(self, observations: Tensors, starts: Tensor, hidden: Tensor) -> Decision:
        """Decide one step for a batch of observations."""


class NetworkActor(StepActor):
    """Samples from the network's policy, with noise from its own generator."""

    saved = ("rng", "noise", "age")

    def __init__(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool = False
    ) -> None:
        self.network, self.head, self.carry_size = network, network.policy_head, network.carry_size
        self.rng, self.greedy = rng, greedy
        self.noise: list[Array] = []
        self.age = 0  # of the noise, in steps
        self._uploaded: deque[list[Tensor]] = deque()  # the noise of the steps to come

    def begin(self, feed: Feed, hidden: Tensor) -> Acting:
        if not hidden.is_cpu:  # send the whole rollout's noise to the device in one upload
            draws = [self._next_noise(len(hidden)) for _ in range(len(feed.stacks) - 1)]
            distinct = {id(noise): noise for draw in draws for noise in draw}  # gSDE repeats it
            sent = dict(zip(distinct, upload([*distinct.values()], hidden.device), strict=True))
            self._uploaded = deque([sent[id(noise)] for noise in draw] for draw in draws)
        return super().begin(feed, hidden)

    def act(self, observations: Tensors, starts: Tensor, hidden: Tensor) -> Decision:
        if not self._uploaded:
            self._uploaded.append(upload(self._next_noise(len(starts)), hidden.device))
        noise = self._uploaded.popleft()
        if self.greedy:
            noise = [torch.zeros_like(part) for part in noise]
        return self.decide(observations, starts, hidden, noise)

    def decide(
        self, observations: Tensors, starts: Tensor, hidden: Tensor, noise: list[Tensor]
    ) -> Decision:
        return self.network.decide(observations, starts, hidden, noise)

    def _next_noise(self, count: int) -> list[Array]:
        if self.age % self.head.resample_every == 0 or len(self.noise[0]) != count:
            self.noise, self.age = self.head.draw_noise(self.rng, count), 0
        self.age += 1
        return self.noise


class RandomActor(StepActor):
    """Acts uniformly at random, within any action mask."""

    saved = ("rng",)

    def __init__(self, actions: Actions, rng: np.random.Generator) -> None:
        self.actions, self.rng = actions, rng

    def act(self, observations: Tensors, starts: Tensor, hidden: Tensor) -> Decision:
        mask = observations[MASK].cpu().numpy() if MASK in observations else None
        drawn = self.actions.sample(self.rng, len(starts), mask)
        sample = torch.from_numpy(drawn).to(hidden.device)
        return Decision(sample, sample, hidden.new_zeros(len(starts)), hidden, hidden)


class _TorchActing:
    def __init__(self, actor: StepActor, feed: Feed, hidden: Tensor) -> None:
        self.actor, self.feed, self.hidden_states = actor, feed, [hidden]
        self.decisions: list[Decision] = []

    def act(self, t: int) -> Array | Tensor:
        decision = self.actor.act(*self.feed.read(t), self.hidden_states[-1])
        self.decisions.append(decision)
        self.hidden_states.append(decision.carry)
        return decision.command

    def carry(self, t: int) -> Tensor:
        return self.hidden_states[t]

    def finish(self) -> Decisions:
        samples, _, log_probs, values, _ = zip(*self.decisions, strict=True)
        return Decisions(*map(torch.stack, (tuple(self.hidden_states), samples, log_probs, values)))
