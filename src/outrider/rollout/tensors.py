"""Collecting from a batched torch simulator: no step waits for the device, or loops over rows."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from outrider.envs.tensors import TensorEnv
from outrider.nets.layers import Tensors
from outrider.rollout.actors import Feed
from outrider.rollout.collector import Collector
from outrider.rollout.pool import Pool
from outrider.rollout.storage import Rollout
from outrider.types import Array


class DensePool(Pool):
    """Every frame in the order of its coming. Finding equal ones would need the host."""

    length = 0

    def __len__(self) -> int:
        return self.length

    def rows(self, start: int, stop: int) -> Tensors:
        """Views, to read or to write."""
        return {name: stored[start:stop] for name, stored in self._frames.items()}

    def put(self, start: int, frames: Tensors) -> Array:
        """Gives their numbers. Whatever came after `start` is dropped."""
        self.length = start + len(next(iter(frames.values())))
        if self.length > self.capacity:
            self._grow(self.length * 5 // 4, start)
        for name, rows in self.rows(start, self.length).items():
            rows.copy_(frames[name])
        return np.arange(start, self.length)


class TensorFeed(Feed):
    """Its `starts` and its commands are tensors. It keeps the frame stacks on the device."""

    @property
    def has_stacks(self) -> bool:
        return self.pool.frame_stack == 1

    def for_envs(self, commands: Tensor) -> Any:
        return commands

    def read(self, t: int) -> tuple[Tensors, Tensor]:
        pool, starts = cast(DensePool, self.pool), cast(Tensor, self.starts[t])
        count, depth = len(starts), pool.frame_stack
        if depth == 1:
            return pool.rows(t * count, (t + 1) * count), starts
        if t:
            newest = self.numbers[:, -1:] + count
            shifted = torch.cat([self.numbers[:, 1:], newest], 1)
            self.numbers: Tensor = torch.where(starts[:, None], newest, shifted)
        else:
            (self.numbers,) = pool.send(self.stacks[0])
        return pool.stacked(self.numbers), starts


class TensorCollector(Collector):
    """Of N environments, the pool has each one's frame of a step in N rows, and then the finals."""

    envs: TensorEnv
    pool: DensePool
    pool_class = DensePool

    def reset(self) -> None:
        super().reset()
        first = [*self.current["frames"].items()]
        stacked = [np.concatenate([each] * self.pool.frame_stack) for _, each in first]
        self.current = {k: e for (k, _), e in zip(first, self.pool.send(*stacked), strict=True)}

    @torch.no_grad()
    def _collect(self, stride: int) -> Rollout:
        pool, envs, start, depth = self.pool, self.envs, self.step, self.pool.frame_stack
        steps, count = self.num_steps, envs.num_envs
        numbers = np.arange((steps + depth) * count).reshape(-1, count)
        stacks = np.stack([numbers[age : age + steps + 1] for age in range(depth)], axis=-1)
        pool.put(0, self.current)
        (on_device,) = pool.send(np.tile(self.starts, (steps + 1, 1)))
        feed = TensorFeed(pool, stacks, cast(Array, on_device))
        acting, reports = self.actor.begin(feed, self.carry), []

        for t in range(steps):
            commands = torch.as_tensor(acting.act(t))
            self.clock.lap("acting")
            self.step += stride
            report = envs.advance(commands, pool.rows((t + depth) * count, (t + depth + 1) * count))
            on_device[t + 1] = report.outcomes[1:3].any(0)
            reports.append(report)
            self.clock.lap("simulator")

        done = envs.settle(reports, pool.rows(depth * count, numbers.size), start, stride)
        next_stacks, pool.length = stacks[1:].copy(), numbers.size
        for t in range(steps if depth > 1 else 0):
            next_stacks[t, :, :-1] = stacks[t, :, 1:]
            stacks[t + 1] = np.where(done.ended[t, :, None], stacks[t + 1, :, -1:], next_stacks[t])
        next_stacks[done.ended & ~done.has_final] = stacks[:-1][done.ended & ~done.has_final]
        if done.has_final.any():
            next_stacks[done.has_final, -1] = pool.put(numbers.size, done.finals)

        decisions, starts = acting.finish(), np.vstack([self.starts, done.ended])
        self.current = pool.frames(stacks[-1].T.ravel())
        self.starts, self.carry = starts[-1].copy(), decisions.carries[-1].clone()
        rollout = Rollout(
            pool=pool,
            stacks=stacks,
            next_stacks=next_stacks,
            starts=starts,
            **decisions._asdict(),
            rewards=done.rewards,
            terminated=done.terminated,
            episodes=done.episodes,
            has_next=done.has_final | ~done.ended,
        )
        self.clock.lap("acting")
        return rollout
