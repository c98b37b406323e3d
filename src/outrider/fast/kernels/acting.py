"""Acting, sampling and storing as one call a step; and the critic's values as another."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from outrider.fast.kernels import layers
from outrider.fast.kernels.graph import Graph, Source
from outrider.fast.kernels.heads import PolicyGraph, ValueGraph
from outrider.fast.kernels.program import Cell, Program, offset
from outrider.fast.kernels.shards import Shards
from outrider.fast.kernels.trunk import encoded
from outrider.nets.actor_critic import ActorCritic
from outrider.nets.convolutions import is_picture
from outrider.rollout.actors import Acting, Decisions, NetworkActor
from outrider.rollout.feeds import Feed
from outrider.rollout.frames import FrameBuffer
from outrider.spaces.spaces import Spaces
from outrider.types import Array

ENVS_FOR_SHARDS = 32  # of pictures. With fewer, reading the weights is most of the work


class KernelActor(NetworkActor):
    """Runs its rollouts in kernels, with the noise that its base class would draw."""

    def __init__(
        self, network: ActorCritic, rng: np.random.Generator, spaces: Spaces, threads: int
    ) -> None:
        super().__init__(network, rng)
        self.spaces, self.threads = spaces, threads
        self._acting: KernelActing | None = None

    def begin(self, feed: Feed, hidden: Tensor) -> Acting:
        if not feed.has_stacks:
            return super().begin(feed, hidden)
        if self._acting is None or self._acting.envs != len(hidden):
            self._acting = KernelActing(self, envs=len(hidden))
        self._acting.restart(feed)
        return self._acting


class KernelActing:
    """The program of one acting step for so many environments. It serves rollout after rollout."""

    def __init__(self, actor: KernelActor, envs: int) -> None:
        self.network, self.head, self.rng = actor.network, actor.head, actor.rng
        self.spaces, self.envs, self.source = actor.spaces, envs, Source.of(actor.spaces)
        self.widths = (self.spaces.actions.width,), (), (len(self.network.value_head.mean),)
        self.outputs, self.first, self.prepare = (Cell(), Cell(), Cell()), Cell(), Program()
        self.noise = [Cell() for head in (self.head.choices, self.head.numbers) if head is not None]
        # A separate critic has no say in acting, and is quicker on a whole rollout at once.
        is_separate = self.network.critic_trunk is not None
        self.critic = KernelCritic(self.network, self.spaces) if is_separate else None

        self.run: Callable[[], None]
        if envs < ENVS_FOR_SHARDS or not any(map(is_picture, self.spaces.fields)):
            self.run = self._shard(self.first, envs)
        else:
            half, middle = envs // 2, Cell()
            shards = Shards(self._shard(middle, envs - half), actor.threads)
            both = Program().add(offset, self.first, half, 1, middle.place)
            self.run = partial(shards.run, both.then(shards.beside(self._shard(self.first, half))))

    def restart(self, feed: Feed) -> None:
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

    def finish(self) -> Decisions:
        if self.critic:
            stacks, values = self.stacks[: self.steps], self.arrays[2][: self.steps]
            found = self.critic(self.pool, stacks.reshape(-1, self.source.depth))
            values[:] = found.reshape(values.shape)
        hidden = torch.empty(len(self.arrays[0]) + 1, self.envs, 0)
        return Decisions(hidden, *map(torch.from_numpy, self.arrays))

    def _shard(self, first: Cell, count: int) -> Program:
        graph, network, (actions, log_probs, values) = (
            Graph(self.source),
            self.network,
            self.outputs,
        )
        features = encoded(graph, network.statistics, network.trunk)
        policy = PolicyGraph(graph, features, self.head, self.spaces.actions, actions, self.noise)
        graph.forward.add(layers.scatter, graph.rows, 1, log_probs, graph.steps, policy.log_prob)
        if self.critic is None:
            ValueGraph(graph, features, network.value_head).store(values)
        self.prepare.then(graph.before)
        return graph.in_slices(first, Cell(count))


class KernelCritic:
    """The `Critic` of a network without memory."""

    def __init__(self, network: ActorCritic, spaces: Spaces) -> None:
        self.network, self.source = network, Source.of(spaces)
        self.count, self.values = Cell(), Cell()

    def __call__(self, pool: FrameBuffer, stacks: Array, *_: object) -> Array:
        values = np.empty((len(stacks), len(self.network.value_head.mean)), np.float32)
        order = np.argsort(stacks[:, -1], kind="stable")
        self.source.read(pool, order, np.ascontiguousarray(stacks))
        self.count.set(len(stacks))
        self.values.set(values)
        self.program()
        return values

    @cached_property
    def program(self) -> Program:
        """Built at the first call, by when the optimisers have moved the weights."""
        network, graph = self.network, Graph(self.source)
        features = encoded(graph, network.statistics, network.critic_trunk or network.trunk)
        ValueGraph(graph, features, network.value_head).store(self.values)
        return graph.whole(Cell(0), self.count)
