"""The scout's own environment, which can be taken to the end of any way."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from outrider.envs.task import Task
from outrider.scouting.restoring import Restorable, Snapshot
from outrider.scouting.ways import Way
from outrider.spaces.fields import MASK
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays


class Moment(NamedTuple):
    """Where a step led. The score and the gains count from the reset."""

    observation: Arrays
    reward: float
    score: float
    gains: float
    terminated: bool
    is_over: bool  # the episode ended, or a life was lost


def gain_of(task: Task, reward: float, terminated: bool, info: dict[str, object]) -> float:
    """A positive reward. A success that pays nothing counts as 1."""
    return reward if reward > 0 else float(terminated and bool(task.family.success(0, info)))


def without_sticky_actions(task: Task) -> Task:
    if not task.family.is_atari:
        return task
    kwargs = {**task.settings.kwargs, "repeat_action_probability": 0.0}
    return task.with_settings(task.settings.model_copy(update={"kwargs": kwargs}))


class Simulator:
    """Snapshots are only a cache: whatever is not in it is replayed from an ancestor that is."""

    def __init__(self, task: Task, seeds: Seeds, megabytes: float) -> None:
        self.task, self.spaces = without_sticky_actions(task), task.spaces()
        self.backend = Restorable(self.task, [0], seeds, "replay")
        self.replays = True  # whether a seed repeats its episode. If not, roots are never dropped
        self.steps = self.replayed = 0
        self.now = Moment({}, 0.0, 0.0, 0.0, False, False)
        self._snapshots: OrderedDict[Way, Snapshot] = OrderedDict()
        self._roots: dict[int, Snapshot] = {}
        self._free, self._lives = int(megabytes * 2**20), 0

    def reset(self, seed: int) -> Way:
        self._arrive(self.backend.begin(0, seed), 0.0, 0.0)
        if not self.replays:
            self._roots[seed] = self.backend.save(0, self.now.observation)
        return Way(seed, None, np.zeros((0, self.spaces.actions.width), np.float32))

    def can_take(self, row: Array) -> bool:
        mask = self.now.observation.get(MASK)
        is_legal = mask is None or self.spaces.actions.are_legal(row[None], mask)[0]
        return bool(is_legal) and not self.now.is_over

    def play(self, actions: Array) -> bool:
        """Replay these. False if the episode does not allow them, or does not outlast them."""
        return all(self.can_take(e) and not self.step(e, is_replay=True).is_over for e in actions)

    def step(self, row: Array, is_replay: bool = False) -> Moment:
        self.steps, self.replayed = self.steps + (not is_replay), self.replayed + is_replay
        observation, reward, terminated, ended, info = self.backend.advance(0, row)
        lives = info["lives"] if "lives" in self.task.family.signals else 0
        is_over, self._lives = ended or lives < self._lives, lives
        gains = self.now.gains + gain_of(self.task, reward, terminated, info)
        self.now = Moment(observation, reward, self.now.score + reward, gains, terminated, is_over)
        return self.now

    def way_here(self, start: Way, actions: Array) -> Way:
        """These actions have just been played from `start`."""
        length, now = start.length + len(actions), self.now
        way = Way(start.seed, start, actions, length, now.score, now.gains)
        if self.backend.how == "clone" and not now.is_over:  # a copy waits until it is needed
            self._remember(way)
        return way

    def go_to(self, way: Way) -> bool:
        """False if the simulator went somewhere else, as one with unseeded chance may."""
        missing = []
        for nearest in way.lineage():
            if nearest in self._snapshots or not nearest.parent:
                break
            missing.append(nearest)
        if nearest in self._snapshots:
            self._snapshots.move_to_end(nearest)
        if snapshot := self._snapshots.get(nearest) or self._roots.get(nearest.seed):
            self._arrive(self.backend.load(0, snapshot), nearest.score, nearest.gains)
            self._lives = snapshot.lives
        elif self.replays:
            self.reset(way.seed)
            missing.append(nearest)
        else:
            return False
        for each in reversed(missing):
            if not self.play(each.actions) or self.now.score != each.score:
                return False
            if self.backend.how == "clone" or (self.backend.how == "copy" and each is way):
                self._remember(each)
        return True

    def snapshot(self, way: Way) -> Snapshot | None:
        if way in self._snapshots:
            return self._snapshots[way]
        return self.backend.save(0, self.now.observation) if self.go_to(way) else None

    def forget(self, but: set[int]) -> None:
        """Drop every snapshot, except of the resets with these seeds."""
        self._free += sum(each.size for each in self._snapshots.values())
        self._snapshots.clear()
        self._roots = {seed: each for seed, each in self._roots.items() if seed in but}

    def _remember(self, way: Way) -> None:
        snapshot = self.backend.save(0, self.now.observation)
        self._snapshots[way] = snapshot._replace(lives=self._lives)
        self._free -= snapshot.size
        while self._free < 0:
            self._free += self._snapshots.popitem(last=False)[1].size

    def _arrive(self, observation: Arrays, score: float, gains: float) -> None:
        self.now, self._lives = Moment(observation, 0.0, score, gains, False, False), 0
