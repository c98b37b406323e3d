"""Steps the environments with an actor, and keeps what happened."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from outrider.envs.vector import VectorEnv
from outrider.rollout.actors import Actor, Feed
from outrider.rollout.pool import Pool
from outrider.rollout.storage import Rollout
from outrider.state import Stateful
from outrider.system.clock import Clock
from outrider.types import Progress, State

ENVS_A_THREAD = 16  # with fewer, waking a thread after the simulator's step costs what it saves


class Collector(Stateful):
    """Episodes, frame stacks and memory run on from one rollout into the next."""

    saved = ("envs", "actor", "current", "starts", "carry")
    pool_class = Pool

    def __init__(
        self,
        envs: VectorEnv,
        actor: Actor,
        num_steps: int,
        device: torch.device,
        pinned: Callable[[], AbstractContextManager[None]] = nullcontext,  # around each rollout
    ) -> None:
        self.pinned = pinned
        self.envs, self.actor, self.num_steps, self.device = envs, actor, num_steps, device
        spaces, count = envs.spaces, envs.num_envs
        capacity = (num_steps + spaces.frame_stack + 1) * count
        self.pool = self.pool_class(spaces.stored_fields, spaces.frame_stack, capacity, device)
        self.clock = Clock()
        self.step = 0  # how far the rollout in hand has come, in the run's steps
        self.current: State = {}  # the observations to act on next, packed by the pool
        self.starts = np.ones(count, bool)
        self.carry = torch.zeros(count, actor.carry_size, device=device)

    def reset(self) -> None:
        """Begin a new episode in every environment."""
        stacks = np.arange(self.envs.num_envs)[:, None].repeat(self.pool.frame_stack, axis=1)
        self.current = {"frames": self.envs.reset(), "stacks": stacks}
        self.starts[:] = True

    def replay(self, state: State, report: Progress) -> bool:
        """Bring the simulators to a loaded state. If they do not get there, start new episodes."""
        if not (arrived := self.envs.replay(state["envs"], report)):
            self.reset()
        return arrived

    def collect(self, start: int = 0, workers: int = 1) -> Rollout:
        """A rollout that begins at the run's step `start`, in step with so many workers' own."""
        self.step = start
        threads = torch.get_num_threads()
        torch.set_num_threads(min(threads, math.ceil(self.envs.num_envs / ENVS_A_THREAD)))
        try:
            with self.pinned():
                return self._collect(self.envs.num_envs * workers)
        finally:
            torch.set_num_threads(threads)

    @torch.no_grad()
    def _collect(self, stride: int) -> Rollout:
        pool, shape = self.pool, (self.num_steps, self.envs.num_envs)
        stacks = np.empty((shape[0] + 1, shape[1], pool.frame_stack), np.int64)
        finals, starts = np.empty(shape, np.int64), np.empty(stacks.shape[:2], bool)
        rewards, terminated = np.empty(shape), np.empty(shape, bool)
        has_next = np.ones(shape, bool)
        stacks[0], starts[0] = pool.restart(self.current), self.starts
        acting, episodes = self.actor.begin(Feed(pool, stacks, starts), self.carry), []

        for t in range(self.num_steps):
            commands = acting.act(t)
            self.clock.lap("acting")
            self.step += stride
            step, finished = self.envs.step(commands, self.step)
            self.clock.lap("simulator")

            newest = pool.add(step.observations)
            stacks[t + 1, :, -1] = newest
            if pool.frame_stack > 1:
                stacks[t + 1, :, :-1] = stacks[t, :, 1:]
            if finished:
                finals[t, step.done] = pool.add(step.final_obs)
                stacks[t + 1, step.done] = newest[step.done, None]
                if self.envs.without_final is not None:
                    has_next[t, self.envs.without_final] = False
            rewards[t], terminated[t], starts[t + 1] = step.rewards, step.terminated, step.done
            episodes += finished

        following = np.where(starts[1:], finals, stacks[1:, :, -1])
        next_stacks = np.concatenate([stacks[:-1, :, 1:], following[..., None]], axis=2)
        decisions, self.current = acting.finish(), pool.pack(stacks[-1])
        self.starts, self.carry = starts[-1].copy(), decisions.carries[-1].clone()
        rollout = Rollout(
            pool=pool,
            stacks=stacks,
            next_stacks=next_stacks,
            starts=starts,
            **decisions._asdict(),
            rewards=rewards,
            terminated=terminated,
            episodes=episodes,
            has_next=has_next,
        )
        self.clock.lap("acting")
        return rollout
