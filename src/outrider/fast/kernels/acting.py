"""Acting, sampling and storing as one call a step; and the critic's values as another."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from outrider.fast.kernels import layers
from outrider.fast.kernels.graph import Graph, Source
from outrider.fast.kernels.heads import PolicyGraph, ValueGraph
from outrider.fast.kernels.lanes import Lanes
from outrider.fast.kernels.program import Cell, Program, offset
from outrider.fast.kernels.trunk import encoded
from outrider.nets.actor_critic import ActorCritic
from outrider.nets.convolutions import is_picture
from outrider.rollout.actors import Decisions, NetworkActor
from outrider.rollout.collector import Collector
from outrider.rollout.pool import Pool
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array

ENVS_FOR_LANES = 32  # of pictures. With fewer, reading the weights is most of the work


class CompiledActing:
    """In the place of `rollout.actors.Acting`, with the same noise."""

    def __init__(self, collector: Collector, threads: int) -> None:
        actor, self.spaces, self.envs = collector.actor, collector.envs.spaces, len(collector.carry)
        assert isinstance(actor, NetworkActor)
        self.network, self.head, self.rng = actor.network, actor.head, actor.rng
        self.pool, self.source = collector.pool, Source.of(self.spaces)
        self.widths = (self.spaces.actions.width,), (), (len(self.network.value_head.mean),)
        self.outputs, self.first, self.prepare = (Cell(), Cell(), Cell()), Cell(), Program()
        self.noise = [Cell() for each in (self.head.choices, self.head.numbers) if each is not None]
        # A critic of its own has no say in acting, and is quicker on a whole rollout at once.
        has_own = self.network.critic_trunk is not None
        self.critic = CompiledValues(self.network, self.spaces) if has_own else None

        self.run: Callable[[], None]
        if self.envs < ENVS_FOR_LANES or not any(map(is_picture, self.spaces.fields)):
            self.run = self._lane(self.first, self.envs)
        else:
            half, middle = self.envs // 2, Cell()
            lanes = Lanes(self._lane(middle, self.envs - half), threads)
            both = Program().add(offset, self.first, half, 1, middle.place)
            self.run = partial(lanes.run, both.then(lanes.beside(self._lane(self.first, half))))

    def __call__(self, stacks: Array, starts: Array, carry: Tensor) -> Self:
        steps, self.stacks = len(stacks) - 1, stacks
        self.arrays = [np.zeros((steps, self.envs, *each), np.float32) for each in self.widths]
        if len(self.noise) == 1:
            noise = self.head.draw_noise(self.rng, steps * self.envs)
        else:  # the two kinds take turns at the generator
            each_step = (self.head.draw_noise(self.rng, self.envs) for _ in range(steps))
            noise = [*map(np.concatenate, zip(*each_step, strict=True))]
        for cell, array in zip([*self.outputs, *self.noise], self.arrays + noise, strict=True):
            cell.set(array)
        self.source.read(self.pool, np.arange(steps * self.envs), stacks)
        self.prepare()
        return self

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
            found = self.critic.of(self.pool, stacks.reshape(-1, self.source.depth))
            values[:] = found.reshape(values.shape)
        carries = torch.empty(len(self.arrays[0]) + 1, self.envs, 0)
        return Decisions(carries, *map(torch.from_numpy, self.arrays))

    def _lane(self, first: Cell, count: int) -> Program:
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


class CompiledValues:
    """In the place of `AdvantageEstimator.values`."""

    def __init__(self, network: ActorCritic, spaces: Spaces) -> None:
        self.source, self.count, self.values = Source.of(spaces), Cell(), Cell()
        graph, self.streams = Graph(self.source), len(network.value_head.mean)
        features = encoded(graph, network.statistics, network.critic_trunk or network.trunk)
        ValueGraph(graph, features, network.value_head).store(self.values)
        self.program = graph.whole(Cell(0), self.count)

    def __call__(self, rollout: Rollout, stacks: Array, starts: Array, carry: Tensor) -> Array:
        return self.of(rollout.pool, stacks)

    def of(self, pool: Pool, stacks: Array) -> Array:
        values = np.empty((len(stacks), self.streams), np.float32)
        order = np.argsort(stacks[:, -1], kind="stable")
        self.source.read(pool, order, np.ascontiguousarray(stacks))
        self.count.set(len(stacks))
        self.values.set(values)
        self.program()
        return values
