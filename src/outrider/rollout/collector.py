"""The collector steps the environments with an actor, and returns what happened as a rollout."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from outrider.envs.compiled_vector import CompiledVectorEnv
from outrider.envs.episodes import Episode
from outrider.envs.vector import VectorEnv
from outrider.rollout.actors import Actor
from outrider.rollout.feeds import CompiledFeed, DeviceFeed, Feed, HostFeed
from outrider.rollout.frames import DenseFrameBuffer, FrameBuffer
from outrider.rollout.storage import Rollout
from outrider.rollout.transitions import TransitionQueue
from outrider.state import Stateful
from outrider.system.clock import Clock
from outrider.types import Array, Progress, State

ENVS_A_THREAD = 16  # with fewer, waking a thread after the simulator's step costs what it saves


class Collector(Stateful):
    """Episodes, frame stacks and hidden states run on from one rollout into the next.

    An environment that is inactive in a step, as under next-step autoreset, makes no transition.
    All are stepped until each has made `num_steps`, and the rollout has the last ones of each.

    In a game, each step is the decision of one agent. A `queue` sorts those into the transitions
    of each agent, and the rollout is made of them.
    """

    saved = ("envs", "actor", "current", "starts", "carry")

    def __init__(
        self,
        envs: VectorEnv,
        actor: Actor,
        num_steps: int,
        device: torch.device,
        pinned: Callable[[], AbstractContextManager[None]] = nullcontext,  # around each rollout
        queue: TransitionQueue | None = None,
    ) -> None:
        self.queue = queue
        self.envs, self.actor, self.num_steps, self.pinned = envs, actor, num_steps, pinned
        fields, frame_stack = envs.spaces.stored_fields, envs.spaces.frame_stack
        capacity = (num_steps + frame_stack + 1) * envs.num_envs
        self.pool: FrameBuffer
        self._make_feed: Callable[[Array, Array, int, Clock], Feed]
        if envs.on_device:
            self.pool = DenseFrameBuffer(fields, frame_stack, capacity, device)
            self._make_feed = partial(DeviceFeed, self.pool, envs=envs.on_device)
        else:
            self.pool = FrameBuffer(fields, frame_stack, capacity, device)
            feed: Any = CompiledFeed if isinstance(envs, CompiledVectorEnv) else HostFeed
            self._make_feed = partial(feed, self.pool, envs=envs)
        self.clock = Clock()
        self.step = 0  # the run's step that the rollout in progress has reached
        self.current: State = {}  # the observations to act on next, packed by the frame buffer
        self.starts = np.ones(envs.num_envs, bool)
        self.carry = torch.zeros(envs.num_envs, actor.carry_size, device=device)  # hidden state

    def reset(self) -> None:
        """Begin a new episode in every environment."""
        self.current = self.pool.pack_first(self.envs.reset())
        self.starts[:] = True
        if self.queue:
            self.queue.clear()

    def state_dict(self) -> State:
        return super().state_dict() | ({"queue": self.queue.state_dict()} if self.queue else {})

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if self.queue:
            self.queue.load_state_dict(state["queue"])

    def stagger(self, most: int) -> None:
        """Spread newly reset environments evenly over an episode, or over its first `most` steps.

        The first environment plays an episode alone, to find its length. The others then join one
        by one. The agent plays, so an episode that goes on into training is whole and its own.
        """
        count, length = self.envs.num_envs, 1
        if count == 1 or most <= self.num_steps:
            return
        self.envs.pause(np.arange(count) > 0)
        while length < most and not self.play(1):
            length += 1
        for newest in range(1, count):
            for _ in range(length * newest // count - length * (newest - 1) // count):
                self.play(1)
            self.envs.pause(np.arange(count) > newest)
        if self.envs.task.capabilities.is_vector:  # this step ends the episodes that were paused
            self.play(1)
        self.step = 0

    def replay(self, state: State, report: Progress) -> bool:
        """Bring the environments to a loaded state. If that fails, reset them and return False."""
        if not (arrived := self.envs.replay(state["envs"], report)):
            self.reset()
        return arrived

    def collect(self, start: int = 0, workers: int = 1) -> Rollout:
        """Return a rollout from the run's step `start` on. A step counts those of all `workers`."""
        self.step, wanted, stride = start, self.num_steps, self.envs.num_envs * workers
        self.actor.next_rollout()
        if self.queue:
            rollout = self._fill(self.queue, stride)
        elif self.envs.has_inactive_rows:  # none is inactive in two steps in a row
            steps, feed = self._run(wanted, 2 * wanted, stride)
            rollout = _last_transitions(steps, feed.active, wanted)
        else:
            rollout, _ = self._run(wanted, wanted, stride)
        self.clock.lap("acting")
        return rollout

    def play(self, steps: int) -> list[tuple[Episode, bool]]:
        """Take exactly so many steps. Return each episode that ended, and whether it terminated."""
        played, feed = self._run(steps, steps, stride=self.envs.num_envs)
        terminated = played.terminated[played.ended & feed.active].tolist()
        return [*zip(played.episodes, terminated, strict=True)]

    def _fill(self, queue: TransitionQueue, stride: int) -> Rollout:
        """Step the games until the queue has a rollout, and return that."""
        last, is_first = self.step + self.num_steps * stride, True
        while is_first or queue.steps_wanted():
            count = max(queue.steps_wanted(), 1)
            steps, feed = self._run(count, count, stride, keeps_frames=not is_first)
            # An opponent's decisions are no steps of the run.
            steps.episodes = [replace(e, step=min(e.step, last)) for e in steps.episodes]
            queue.add(steps, feed.turns)
            is_first = False
        return queue.pop(self.pool)

    def _run(
        self, wanted: int, most: int, stride: int, keeps_frames: bool = False
    ) -> tuple[Rollout, Feed]:
        """Take `wanted` steps, and up to `most` in all to make up for inactive ones.

        Returns all the steps, and their feed, which has the environments that were active in each.
        """
        first = (self.pool.unpack if keeps_frames else self.pool.restart)(self.current)
        feed = self._make_feed(first, self.starts, most, self.clock)
        # An environment has made t - skipped transitions, and the slowest one t - lag.
        start, skipped, lag = self.step, np.zeros(self.envs.num_envs, int), 0
        with torch.no_grad(), _threads_for(self.envs.num_envs), self.pinned():
            acting = self.actor.begin(feed, self.carry)
            t = feed.run(self.actor.in_blocks, start, stride)
            self.step = start + t * stride
            while t - lag < wanted:
                self.step = start + (t - lag + 1) * stride
                active = feed.step(t, acting.act(t), self.step)
                if active is not None and most > wanted:
                    skipped += ~active
                    lag = int(skipped.max())
                t += 1
            next_stacks, decisions = feed.finish(), acting.finish()
            self.current, self.starts = self.pool.pack(feed.stacks[t]), feed.starts[t].copy()
            self.carry = decisions.carries[t].clone()
        rollout = Rollout(
            pool=self.pool,
            stacks=feed.stacks,
            next_stacks=next_stacks,
            starts=feed.starts,
            **decisions._asdict(),
            rewards=feed.rewards,
            terminated=feed.terminated,
            episodes=feed.episodes,
            has_next=feed.has_next,
            costs=feed.costs,
        )
        feed.active = feed.active[:t]
        return rollout, feed


def _last_transitions(steps: Rollout, active: Array, count: int) -> Rollout:
    """Return the last `count` steps in which each environment was active, as a rollout."""
    times, envs = np.argsort(active, axis=0, kind="stable")[-count:], np.arange(active.shape[1])
    kept, with_end = (times, envs), (np.vstack([times, np.full_like(envs, len(active))]), envs)
    starts = steps.starts[with_end]
    if not steps.carries.shape[-1]:  # an episodic bonus must hear of a start that is left out
        is_left_out = np.arange(len(steps.starts))[:, None] < times[0]
        starts[0] |= (steps.starts & is_left_out).any(axis=0)
    decided = "actions", "log_probs", "values"
    per_step = *decided, "next_stacks", "rewards", "costs", "terminated", "has_next"
    return replace(
        steps,
        stacks=steps.stacks[with_end],
        starts=starts,
        carries=steps.carries[np.vstack([times[:1], times + 1]), envs],
        **{name: getattr(steps, name)[kept] for name in per_step},
    )


@contextmanager
def _threads_for(num_envs: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, math.ceil(num_envs / ENVS_A_THREAD)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
