"""Who acts during a rollout: the network, or chance."""

from collections import deque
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
from outrider.system.transfers import upload
from outrider.types import Array, State


class Actor(Protocol):
    carry_size: int

    def prepare(self, steps: int, carry: Tensor) -> None: ...
    def act(self, observations: Tensors, starts: Tensor, carry: Tensor) -> Decision: ...
    def state_dict(self) -> State: ...
    def load_state_dict(self, state: State) -> None: ...


class NetworkActor(Stateful):
    """Samples from the network's policy, with noise from its own generator."""

    saved = ("rng", "noise", "age")

    def __init__(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool = False
    ) -> None:
        self.network, self.head, self.carry_size = network, network.policy_head, network.carry_size
        self.decide: Callable[[Tensors, Tensor, Tensor, list[Tensor]], Decision] = network.decide
        self.rng, self.greedy = rng, greedy
        self.noise: list[Array] = []
        self.age = 0  # of the noise, in steps
        self._ahead: deque[list[Tensor]] = deque()

    def prepare(self, steps: int, carry: Tensor) -> None:
        """Send the noise of so many steps to a device in one upload."""
        if not carry.is_cpu:
            draws = [self._next_noise(len(carry)) for _ in range(steps)]
            distinct = {id(each): each for draw in draws for each in draw}  # gSDE's is held
            sent = dict(zip(distinct, upload([*distinct.values()], carry.device), strict=True))
            self._ahead = deque([sent[id(each)] for each in draw] for draw in draws)

    def act(self, observations: Tensors, starts: Tensor, carry: Tensor) -> Decision:
        if not self._ahead:
            self._ahead.append(upload(self._next_noise(len(starts)), carry.device))
        noise = self._ahead.popleft()
        noise = [torch.zeros_like(each) for each in noise] if self.greedy else noise
        return self.decide(observations, starts, carry, noise)

    def _next_noise(self, count: int) -> list[Array]:
        if self.age % self.head.resample_every == 0 or len(self.noise[0]) != count:
            self.noise, self.age = self.head.draw_noise(self.rng, count), 0
        self.age += 1
        return self.noise


class RandomActor(Stateful):
    """Acts uniformly at random, within any mask."""

    saved = ("rng",)
    carry_size = 0

    def __init__(self, actions: Actions, rng: np.random.Generator) -> None:
        self.actions, self.rng = actions, rng

    def prepare(self, steps: int, carry: Tensor) -> None:
        pass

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
        actor.prepare(len(stacks) - 1, carry)

    def act(self, t: int) -> Array:
        """The commands of step t."""
        stacks, starts = self.pool.send(self.stacks[t], self.starts[t])
        return self.decide(self.pool.stacked(stacks), starts).cpu().numpy()

    def decide(self, observations: Tensors, starts: Tensor) -> Tensor:
        decision = self.actor.act(observations, starts, self.carries[-1])
        self.decisions.append(decision)
        self.carries.append(decision.carry)
        return decision.command

    def finish(self) -> Decisions:
        samples, _, log_probs, values, _ = zip(*self.decisions, strict=True)
        parts = tuple(self.carries), samples, log_probs, values
        return Decisions(*map(torch.stack, parts))
