"""The replay buffer of self-imitation: episodes that outlive their rollout, on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from outrider.envs.contract import concatenate
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array, Arrays, State

MIN_WINDOW, MAX_WINDOW = 8, 1024  # steps of an unfinished episode that wait for their returns


@dataclass(frozen=True, eq=False)
class Segment:
    """n consecutive steps of one episode. Step t saw the frames t to t + frame_stack - 1."""

    frames: Arrays  # [n + frame_stack - 1, *shape] by field
    actions: Array  # [n, width]
    rewards: Array  # [n], raw
    returns: Array  # [n], once they are known

    def __len__(self) -> int:
        return len(self.actions)

    @cached_property
    def score(self) -> float:
        return float(self.rewards.sum())

    @property
    def lead(self) -> int:
        """How many frames come before its first step's newest."""
        return len(next(iter(self.frames.values()))) - len(self)

    def part(self, start: int, stop: int) -> Self:
        """Return a copy of some steps, so that the rest can be freed."""
        frames = {name: e[start : stop + self.lead].copy() for name, e in self.frames.items()}
        columns = (e[start:stop].copy() for e in (self.actions, self.rewards, self.returns))
        return type(self)(frames, *columns)

    def followed_by(self, other: "Segment") -> "Segment":
        newer = {name: each[self.lead :] for name, each in other.frames.items()}
        return _joined([self, replace(other, frames=newer)])


class ReplayBuffer:
    """The agent's `own` rewarded episodes, and those that it was `given`.

    Half of the room for its own goes to the highest scores, and the rest to the newest.
    """

    def __init__(
        self,
        spaces: Spaces,
        num_envs: int,
        steps: int,
        megabytes: float,
        gamma: float,
        clip: Callable[[Array], Array],
    ) -> None:
        self.gamma, self.clip, self.lead = gamma, clip, spaces.frame_stack - 1
        fields = [*spaces.frames, *[spaces.mask] * spaces.masked]
        step_bytes = sum(int(np.prod(f.shape)) * f.dtype.itemsize for f in fields)
        self.room = max(1, int(megabytes * 2**20) // (step_bytes + 4 * spaces.actions.width + 16))
        self.capacity = min(steps, self.room)
        self.window = int(np.clip(self.room // num_envs, MIN_WINDOW, MAX_WINDOW))
        self.own: list[Segment] = []  # oldest first
        self.given: list[Segment] = []  # demonstrations and scouted paths: `room` steps at most
        self.unfinished: dict[int, Segment] = {}  # by environment

    def add(self, rollout: Rollout) -> None:
        steps, count = rollout.shape
        over, actions = rollout.ended | rollout.terminated, rollout.actions.cpu().numpy()
        for env in range(count):
            if rollout.starts[0, env]:  # a resume may have had to restart it
                self.unfinished.pop(env, None)
            for start, stop in pairwise([0, *np.flatnonzero(over[:-1, env]) + 1, steps]):
                stacks, rewards = rollout.stacks[start:stop, env], rollout.rewards[start:stop, env]
                frames = rollout.pool.frames(np.concatenate([stacks[0, :-1], stacks[:, -1]]))
                on_host = {name: each.cpu().numpy() for name, each in frames.items()}
                new = Segment(on_host, actions[start:stop, env].copy(), rewards.copy(), 0 * rewards)
                whole = self.unfinished.pop(env).followed_by(new) if env in self.unfinished else new
                if over[stop - 1, env]:
                    self._store(whole, rollout.terminated[stop - 1, env], len(whole))
                elif len(whole) > self.window:
                    self._store(whole, False, older := len(whole) - self.window // 2)
                    self.unfinished[env] = whole.part(older, len(whole))
                else:
                    self.unfinished[env] = whole
        self._make_room()

    def episode(self, frames: Arrays, actions: Array, rewards: Array, terminated: bool) -> Segment:
        """Return a whole episode as a segment, given the newest frame of each step."""
        stacked = {name: np.concatenate([e[[0] * self.lead], e]) for name, e in frames.items()}
        return Segment(stacked, actions, rewards, self.returns(rewards, terminated))

    def returns(self, rewards: Array, terminated: bool) -> Array:
        """R_t = r_t + γ·R_{t+1}, before the stream's `unit` divides it.

        A truncated episode is taken to gain no more, and to go on losing at its mean rate.
        """
        rewards = self.clip(rewards)
        horizon = 1 / (1 - self.gamma) if self.gamma < 1 else len(rewards)
        following, returns = 0 if terminated else min(0, rewards.mean()) * horizon, []
        for reward in rewards[::-1].tolist():
            returns.append(following := reward + self.gamma * following)
        return np.array(returns[::-1], float)

    def state_dict(self) -> State:
        groups = {"own": self.own, "given": self.given, "unfinished": [*self.unfinished.values()]}
        return {name: _pack(each) for name, each in groups.items()} | {"envs": [*self.unfinished]}

    def load_state_dict(self, state: State) -> None:
        self.own, self.given, unfinished = (
            _unpack(state[name], self.lead) for name in ("own", "given", "unfinished")
        )
        self.unfinished = dict(zip(state["envs"], unfinished, strict=True))

    def _store(self, segment: Segment, terminated: bool, stop: int) -> None:
        """Store the steps before `stop` that any reward followed."""
        if len(rewarded := np.flatnonzero(segment.rewards)):
            stop = min(stop, rewarded[-1] + 1)
            scored = replace(segment, returns=self.returns(segment.rewards, terminated))
            self.own.append(scored.part(max(0, stop - self.capacity), stop))

    def _make_room(self) -> None:
        if sum(map(len, self.own)) <= self.capacity:
            return
        newest = self.own[::-1]
        best = sorted(newest, key=lambda each: -each.score)
        staying = dict.fromkeys(best[:1] + fitting(best, self.capacity // 2) + newest)
        chosen = set(fitting([*staying], self.capacity))
        self.own = [each for each in self.own if each in chosen]


def fitting(segments: Sequence[Segment], steps: int) -> list[Segment]:
    """Return the first segments, as many as fit in so many steps."""
    count = np.searchsorted(np.cumsum([*map(len, segments)]), steps, "right")
    return list(segments[: int(count)])


def _joined(segments: Sequence[Segment]) -> Segment:
    columns = zip(*((each.actions, each.rewards, each.returns) for each in segments), strict=True)
    return Segment(concatenate([e.frames for e in segments]), *map(np.concatenate, columns))


def _pack(segments: Sequence[Segment]) -> State:
    """Return a few large arrays, which are quicker to save than many small ones."""
    lengths = {"lengths": np.array([*map(len, segments)], int)}
    return lengths | vars(_joined(segments)) if segments else lengths


def _unpack(state: State, lead: int) -> list[Segment]:
    segments = []
    for i, (start, stop) in enumerate(pairwise([0, *np.cumsum(state["lengths"])])):
        rows = slice(start + i * lead, stop + (i + 1) * lead)
        columns = (state[name][start:stop].copy() for name in ("actions", "rewards", "returns"))
        segments.append(Segment({k: e[rows].copy() for k, e in state["frames"].items()}, *columns))
    return segments
