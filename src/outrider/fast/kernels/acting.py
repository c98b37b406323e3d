"""Acting, sampling and storing as one call a step; and the critic's values as another."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from outrider.fast.kernels import layers
from outrider.fast.kernels.graph import Graph, Source
from outrider.fast.kernels.heads import PolicyGraph, ValueGraph
from outrider.fast.kernels.program import Cell, Program
from outrider.fast.kernels.shards import in_shards
from outrider.fast.kernels.team import Team
from outrider.fast.kernels.trunk import features_of
from outrider.fast.kernels.weights import Weights
from outrider.nets.actor_critic import ActorCritic
from outrider.rollout.actors import Acting, Decisions, NetworkActor
from outrider.rollout.feeds import Feed
from outrider.rollout.frames import FrameBuffer
from outrider.spaces.spaces import Spaces
from outrider.types import Array


class KernelActor(NetworkActor):
    """Runs its rollouts in kernels, with the noise that its base class would draw."""

    def __init__(
        self, network: ActorCritic, rng: np.random.Generator, spaces: Spaces, team: Team
    ) -> None:
        super().__init__(network, rng)
        self.spaces, self.team = spaces, team
        self._acting: KernelActing | None = None

    def begin(self, feed: Feed, hidden: Tensor) -> Acting:
        if not feed.has_stacks:
            return super().begin(feed, hidden)
        if self._acting is None or self._acting.envs != len(hidden):
            self._acting = KernelActing(self, envs=len(hidden))
        self._acting.restart(feed, hidden)
        return self._acting


class KernelActing:
    """The program of one acting step for so many environments. It serves rollout after rollout."""

    def __init__(self, actor: KernelActor, envs: int) -> None:
        self.network, self.head, self.rng = actor.network, actor.head, actor.rng
        self.spaces, self.envs, self.source = actor.spaces, envs, Source.of(actor.spaces)
        self.source.slice = min(self.source.slice, envs)  # a slice's buffers can be large
        self.widths = (self.spaces.actions.width,), (), (len(self.network.value_head.mean),)
        self.outputs, self.first, self.next_hidden = (Cell(), Cell(), Cell()), Cell(), Cell()
        self.noise = [Cell() for head in (self.head.choices, self.head.numbers) if head is not None]
        # A separate critic has no say in acting, and is quicker on a whole rollout at once.
        is_later = self.network.critic_trunk is not None and not self.network.carry_size
        self.critic = KernelCritic(self.network, self.spaces, actor.team) if is_later else None
        weights, team = Weights(), actor.team
        self.run = in_shards([self.build], self.source, weights, team, self.first, Cell(envs), envs)
        self.prepare = weights.before(team)

    def restart(self, feed: Feed, hidden: Tensor) -> None:
        """Allocate a new rollout's outputs, and draw its noise."""
        steps, self.pool, self.stacks = len(feed.stacks) - 1, feed.pool, feed.stacks
        self.arrays = [np.zeros((steps, self.envs, *width), np.float32) for width in self.widths]
        if len(self.noise) == 1:
            noise = self.head.draw_noise(self.rng, steps * self.envs)
        else:  # discrete and continuous noise take turns at the generator
            by_step = (self.head.draw_noise(self.rng, self.envs) for _ in range(steps))
            noise = [*map(np.concatenate, zip(*by_step, strict=True))]
        for cell, array in zip([*self.outputs, *self.noise], self.arrays + noise, strict=True):
            cell.set(array)
        self.hidden = hidden.new_zeros(steps + 1, *hidden.shape)
        self.hidden[0] = hidden
        self.source.hidden.set(self.hidden)
        self.next_hidden.set(self.hidden[1:])
        self.source.starts.set(feed.starts)
        self.source.read(self.pool, np.arange(steps * self.envs), self.stacks)
        self.prepare()

    def act(self, t: int) -> Array:
        self.source.follow(self.pool)
        self.first.place[0], self.steps = t * self.envs, t + 1
        self.run()
        sample: Array = self.arrays[0][t]
        if (first := self.head.squash_from) is None:
            return sample
        return np.concatenate([sample[:, :first], np.tanh(sample[:, first:])], axis=1)

    def carry(self, t: int) -> Tensor:
        return self.hidden[t]

    def finish(self) -> Decisions:
        if self.critic:
            stacks, values = self.stacks[: self.steps], self.arrays[2][: self.steps]
            found = self.critic(self.pool, stacks.reshape(-1, self.source.depth))
            values[:] = found.reshape(values.shape)
        return Decisions(self.hidden, *map(torch.from_numpy, self.arrays))

    def build(self, graph: Graph) -> None:
        """Add the acting step to a graph, which can then take it for any range of rows."""
        network, (actions, log_probs, values) = self.network, self.outputs
        features = features_of(graph, network, network.trunk, self.next_hidden)
        policy = PolicyGraph(graph, features, self.head, self.spaces.actions, actions, self.noise)
        graph.forward.add(layers.scatter, graph.rows, 1, log_probs, graph.steps, policy.log_prob)
        if self.critic is None:
            if network.critic_trunk is not None:
                features = features_of(graph, network, network.critic_trunk, self.next_hidden)
            ValueGraph(graph, features, network.value_head).store(values)


class KernelCritic:
    """A `Critic`. Without memory, it needs no episode starts or hidden states."""

    def __init__(self, network: ActorCritic, spaces: Spaces, team: Team) -> None:
        self.network, self.source, self.team = network, Source.of(spaces), team
        self.count, self.values = Cell(), Cell()

    def __call__(
        self,
        pool: FrameBuffer,
        stacks: Array,
        starts: Array | None = None,
        hidden: Tensor | None = None,
    ) -> Array:
        values = np.empty((len(stacks), len(self.network.value_head.mean)), np.float32)
        order = np.arange(len(stacks))
        if self.source.recurs:  # bring equal observations together
            order = np.argsort(stacks[:, -1], kind="stable")
        self.source.read(pool, order, np.ascontiguousarray(stacks))
        if self.network.carry_size:
            assert starts is not None and hidden is not None
            self.source.starts.set(np.ascontiguousarray(starts))
            self.source.hidden.set(hidden.contiguous())
        self.count.set(len(stacks))
        self.values.set(values)
        self.program()
        return values

    @cached_property
    def program(self) -> Program:
        """Built at the first call, by when the optimisers have moved the weights."""
        weights = Weights()
        shards = in_shards([self._build], self.source, weights, self.team, Cell(0), self.count)
        return weights.before(self.team).then(shards)

    def _build(self, graph: Graph) -> None:
        network = self.network
        features = features_of(graph, network, network.critic_trunk or network.trunk)
        ValueGraph(graph, features, network.value_head).store(self.values)
