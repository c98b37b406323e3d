"""A feed carries one rollout's steps from the environments into the frame buffer, for the actor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from outrider.envs.compiled_vector import CompiledVectorEnv
from outrider.envs.contract import BlockActing, DeviceSteps, put
from outrider.envs.episodes import COST, Episode
from outrider.envs.vector import VectorEnv
from outrider.nets.layers import Tensors
from outrider.rollout.frames import DenseFrameBuffer, FrameBuffer
from outrider.system.clock import Clock
from outrider.types import Array, Arrays


@dataclass
class Feed(ABC):
    """Up to `steps` steps of N environments, in the arrays that `Rollout` documents."""

    pool: FrameBuffer
    first_stacks: Array
    first_starts: Array
    steps: int
    clock: Clock

    def __post_init__(self) -> None:
        self.count = len(self.first_starts)
        self.stacks = np.zeros((self.steps + 1, *self.first_stacks.shape), np.int64)
        self.starts = np.zeros((self.steps + 1, self.count), bool)
        self.stacks[0], self.starts[0] = self.first_stacks, self.first_starts
        shape = self.steps, self.count
        self.rewards, self.terminated = np.empty(shape), np.empty(shape, bool)
        self.costs = np.zeros(shape)
        self.has_next, self.active = np.ones(shape, bool), np.ones(shape, bool)
        self.episodes: list[Episode] = []
        self.turns: list[Arrays] = []  # in games, the signals of each step
        self.has_stacks = True  # an actor may read `stacks` and `pool` itself, and not call `read`

    @abstractmethod
    def read(self, t: int) -> tuple[Tensors, Tensor]:
        """Return the observations and the episode starts of step t, on the network's device."""

    @abstractmethod
    def step(self, t: int, actions: Array | Tensor, number: int) -> Array | None:
        """Take step t, the run's step `number`. Return the active rows, or None if all were."""

    def run(self, in_blocks: Callable[[], BlockActing | None], start: int, stride: int) -> int:
        """Take all the steps after the run's `start` in compiled code, or none. Return how many."""
        return 0

    @abstractmethod
    def finish(self) -> Array:
        """Complete the arrays, and return the stacks of the observation that followed each step."""


@dataclass
class HostFeed(Feed):
    """Reads each step into arrays as it comes."""

    envs: VectorEnv

    def __post_init__(self) -> None:
        super().__post_init__()
        self._final_frames = np.zeros(self.rewards.shape, np.int64)

    def read(self, t: int) -> tuple[Tensors, Tensor]:
        stacks, starts = self.pool.send(self.stacks[t], self.starts[t])
        return self.pool.stacked(stacks), starts

    def step(self, t: int, actions: Array | Tensor, number: int) -> Array | None:
        if not isinstance(actions, np.ndarray):
            actions = actions.cpu().numpy()
        self.clock.lap("acting")
        step, finished = self.envs.step(actions, number)
        self.clock.lap("simulator")

        pool, stacks, starts = self.pool, self.stacks, step.done
        stacks[t + 1, :, -1] = newest = pool.add(step.observations)
        if pool.frame_stack > 1:
            stacks[t + 1, :, :-1] = stacks[t, :, 1:]
        if step.active is not None:  # an episode has not begun until its first transition
            self.active[t], starts = step.active, starts | (self.starts[t] & ~step.active)
        if finished or step.active is not None:
            stacks[t + 1, starts] = newest[starts, None]
        if finished:
            self._final_frames[t, step.done] = pool.add(step.final_obs)
            self.episodes += finished
            if step.without_final_obs is not None:
                self.has_next[t, step.without_final_obs] = False
        self.rewards[t], self.terminated[t] = step.rewards, step.terminated
        if COST in step.signals:
            self.costs[t] = step.signals[COST]
        if self.envs.task.agents:
            self.turns.append(step.signals)
        self.starts[t + 1] = starts
        return step.active

    def finish(self) -> Array:
        following = np.where(self.starts[1:], self._final_frames, self.stacks[1:, :, -1])
        return np.concatenate([self.stacks[:-1, :, 1:], following[..., None]], axis=2)


@dataclass
class CompiledFeed(HostFeed):
    """Lets compiled environments write a whole rollout into the frame buffer, where they can."""

    envs: CompiledVectorEnv

    def run(self, in_blocks: Callable[[], BlockActing | None], start: int, stride: int) -> int:
        if not self.envs.can_run or (acting := in_blocks()) is None:
            return 0
        pool, done, length = self.pool, self.starts[1:], len(self.pool)
        frames, into = pool.reserve(self.rewards.size)
        self.stacks[1:] = frames.reshape(self.steps, self.count, 1)
        numbers = range(start + stride, start + (self.steps + 1) * stride, stride)
        if (outcomes := self.envs.run(acting, into, done, numbers)) is None:
            pool.length = length
            return 0
        self.rewards, self.terminated, has_final_obs, final_obs, self.episodes = outcomes
        self.has_next, self._final_frames = has_final_obs | ~done, self.stacks[:-1, :, 0].copy()
        self._final_frames[has_final_obs], into = pool.reserve(int(has_final_obs.sum()))
        put(into, slice(None), final_obs)
        self.clock.lap("simulator")
        return self.steps


@dataclass
class DeviceFeed(Feed):
    """Leaves each step on the simulator's device, and reads rewards and episode ends at `finish`.

    The frame buffer has the N frames of one step after another, and then the final observations.
    """

    pool: DenseFrameBuffer
    envs: DeviceSteps

    def __post_init__(self) -> None:
        super().__post_init__()
        self.has_stacks = self.pool.frame_stack == 1
        self.stacks[:] = self.first_stacks + self.count * np.arange(self.steps + 1)[:, None, None]
        # On the CPU the starts share their memory, so an actor may read them as they come.
        self._starts, self._stack = self.pool.send(self.starts, self.stacks[0].copy())

    def read(self, t: int) -> tuple[Tensors, Tensor]:
        starts = self._starts[t]
        if self.pool.frame_stack == 1:
            return self._frames(t, t + 1), starts
        if t:
            newest = self._stack[:, -1:] + self.count
            shifted = torch.cat([self._stack[:, 1:], newest], 1)
            self._stack = torch.where(starts[:, None], newest, shifted)
        return self.pool.stacked(self._stack), starts

    def step(self, t: int, actions: Array | Tensor, number: int) -> None:
        self.clock.lap("acting")
        into = self._frames(t + self.pool.frame_stack, t + self.pool.frame_stack + 1)
        self._starts[t + 1] = self.envs.advance(t, torch.as_tensor(actions), number, into)
        self.clock.lap("simulator")

    def finish(self) -> Array:
        pool, stacks, steps = self.pool, self.stacks, self.steps
        pool.length = (steps + pool.frame_stack) * self.count
        outcomes = self.envs.settle(self._frames(pool.frame_stack, pool.frame_stack + steps))
        self.rewards, self.costs, self.terminated, done = outcomes[:4]
        has_final_obs, final_obs, self.episodes = outcomes[4:]
        self.starts[1:], self.has_next = done, has_final_obs | ~done

        next_stacks = stacks[1:].copy()
        for t in range(steps if pool.frame_stack > 1 else 0):
            next_stacks[t, :, :-1] = stacks[t, :, 1:]
            stacks[t + 1] = np.where(done[t, :, None], stacks[t + 1, :, -1:], next_stacks[t])
        next_stacks[~self.has_next] = stacks[:-1][~self.has_next]
        if has_final_obs.any():
            next_stacks[has_final_obs, -1] = pool.put(pool.length, final_obs)
        return next_stacks

    def _frames(self, start: int, stop: int) -> Tensors:
        return self.pool.rows(start * self.count, stop * self.count)
