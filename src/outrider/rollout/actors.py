"""Who acts during a rollout: the network, or chance."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from outrider.nets.actor_critic import ActorCritic, Decision
from outrider.nets.layers import Tensors
from outrider.rollout.pool import Pool
from outrider.spaces.actions import Actions
from outrider.spaces.fields import MASK
from outrider.state import Stateful
from outrider.types import Array, State


class Actor(Protocol):
    carry_size: int

    def act(self, observations: Tensors, starts: Tensor, carry: Tensor) -> Decision: ...
    def state_dict(self) -> State: ...
    def load_state_dict(self, state: State) -> None: ...


class NetworkActor(Stateful):
    """Samples from the network's policy, with noise from its own generator."""

    saved = ("rng", "noise", "age")

    def __init__(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool = False
    ) -> None:
        self.head, self.carry_size = network.policy_head, network.carry_size
        self.decide: Callable[[Tensors, Tensor, Tensor, list[Tensor]], Decision] = network.decide
        self.rng, self.greedy = rng, greedy
        self.noise: list[Array] = []
        self.age = 0  # of the noise, in steps

    def act(self, observations: Tensors, starts: Tensor, carry: Tensor) -> Decision:
        if self.age % self.head.resample_every == 0 or len(self.noise[0]) != len(starts):
            self.noise, self.age = self.head.draw_noise(self.rng, len(starts)), 0
        self.age += 1
        noise = [np.zeros_like(each) for each in self.noise] if self.greedy else self.noise
        on_device = [torch.from_numpy(each).to(carry.device) for each in noise]
        return self.decide(observations, starts, carry, on_device)


class RandomActor(Stateful):
    """Acts uniformly at random, within any mask."""

    saved = ("rng",)
    carry_size = 0

    def __init__(self, actions: Actions, rng: np.random.Generator) -> None:
        self.actions, self.rng = actions, rng

    def act(self, observations: Tensors, starts: Tensor, carry: Tensor) -> Decision:
        mask = observations[MASK].cpu().numpy() if MASK in observations else None
        sample = torch.from_numpy(self.actions.sample(self.rng, len(starts), mask)).to(carry.device)
        return Decision(sample, sample, carry.new_zeros(len(starts)), carry, carry)


class Decisions(NamedTuple):
    """Of a whole rollout, as `Rollout` has them."""

    carries: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor


class Acting:
    """An actor's way through one rollout, whose `stacks` and `starts` are filled as it goes."""

    def __init__(
        self, actor: Actor, pool: Pool, stacks: Array, starts: Array, carry: Tensor
    ) -> None:
        self.actor, self.pool, self.stacks, self.starts = actor, pool, stacks, starts
        self.carries = [carry]
        self.decisions: list[Decision] = []

    def act(self, t: int) -> Array:
        """The commands of step t."""
        starts = torch.from_numpy(self.starts[t]).to(self.pool.device)
        decision = self.actor.act(self.pool.observations(self.stacks[t]), starts, self.carries[t])
        self.decisions.append(decision)
        self.carries.append(decision.carry)
        return decision.command.cpu().numpy()

    def finish(self) -> Decisions:
        samples, _, log_probs, values, _ = zip(*self.decisions, strict=True)
        parts = tuple(self.carries), samples, log_probs, values
        return Decisions(*map(torch.stack, parts))
