"""The search's own environment, which can be taken to the end of any trajectory."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from outrider.envs.task import Task
from outrider.explore.go_explore.snapshots import RestorableBackend, SavedState
from outrider.explore.go_explore.trajectories import Trajectory
from outrider.spaces.fields import MASK
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays


class SearchStep(NamedTuple):
    """Where a step led. `score` and `collected` are sums since the reset."""

    observation: Arrays
    reward: float
    score: float
    collected: float
    terminated: bool
    is_over: bool  # the episode ended, or a life was lost


def positive_reward(task: Task, reward: float, terminated: bool, info: dict[str, object]) -> float:
    """Return the reward if it is positive. A success that pays nothing counts as 1."""
    return reward if reward > 0 else float(terminated and bool(task.family.success(0, info)))


def without_sticky_actions(task: Task) -> Task:
    if not task.family.is_atari:
        return task
    kwargs = {**task.settings.kwargs, "repeat_action_probability": 0.0}
    return task.with_settings(task.settings.model_copy(update={"kwargs": kwargs}))


class SearchEnv:
    """Snapshots are only a cache: whatever is not in it is replayed from an ancestor that is."""

    def __init__(self, task: Task, seeds: Seeds, megabytes: float) -> None:
        self.task, self.spaces = without_sticky_actions(task), task.spaces()
        self.backend = RestorableBackend(self.task, [0], seeds, "replay")
        self.replays = True  # whether a seed repeats its episode. If not, roots are never dropped
        self.steps = self.replayed = 0
        self.now = SearchStep({}, 0.0, 0.0, 0.0, False, False)
        self._snapshots: OrderedDict[Trajectory, SavedState] = OrderedDict()
        self._roots: dict[int, SavedState] = {}
        self._free, self._lives = int(megabytes * 2**20), 0

    def reset(self, seed: int) -> Trajectory:
        self._arrive(self.backend.begin(0, seed), 0.0, 0.0)
        if not self.replays:
            self._roots[seed] = self.backend.save(0, self.now.observation)
        return Trajectory(seed, None, np.zeros((0, self.spaces.actions.width), np.float32))

    def can_take(self, row: Array) -> bool:
        mask = self.now.observation.get(MASK)
        is_legal = mask is None or self.spaces.actions.are_legal(row[None], mask)[0]
        return bool(is_legal) and not self.now.is_over

    def play(self, actions: Array) -> bool:
        """Replay actions, and return whether they were all legal and the episode goes on."""
        return all(
            self.can_take(row) and not self.step(row, is_replay=True).is_over for row in actions
        )

    def step(self, row: Array, is_replay: bool = False) -> SearchStep:
        self.steps, self.replayed = self.steps + (not is_replay), self.replayed + is_replay
        observation, reward, terminated, ended, info = self.backend.advance(0, row)
        lives = info["lives"] if "lives" in self.task.family.signals else 0
        is_over, self._lives = ended or lives < self._lives, lives
        collected = self.now.collected + positive_reward(self.task, reward, terminated, info)
        self.now = SearchStep(
            observation, reward, self.now.score + reward, collected, terminated, is_over
        )
        return self.now

    def peek(self, row: Array) -> Arrays | None:
        """Return what an action would show if play goes on, and stay here. It counts as a step."""
        saved, now, lives = self.backend.save(0, self.now.observation), self.now, self._lives
        reached = self.step(row)
        self.backend.load(0, saved)
        self.now, self._lives = now, lives
        return None if reached.is_over else reached.observation

    def trajectory_here(self, start: Trajectory, actions: Array) -> Trajectory:
        """Return the trajectory to this state, to which `actions` have just led from `start`."""
        length, now = start.length + len(actions), self.now
        trajectory = Trajectory(start.seed, start, actions, length, now.score, now.collected)
        if self.backend.method == "clone" and not now.is_over:  # a copy waits until it is needed
            self._remember(trajectory)
        return trajectory

    def go_to(self, trajectory: Trajectory) -> bool:
        """Restore a trajectory's last state. Return False if unseeded randomness led elsewhere."""
        missing = []
        for nearest in trajectory.lineage():
            if nearest in self._snapshots or not nearest.parent:
                break
            missing.append(nearest)
        if nearest in self._snapshots:
            self._snapshots.move_to_end(nearest)
        if snapshot := self._snapshots.get(nearest) or self._roots.get(nearest.seed):
            self._arrive(self.backend.load(0, snapshot), nearest.score, nearest.collected)
            self._lives = snapshot.lives
        elif self.replays:
            self.reset(trajectory.seed)
            missing.append(nearest)
        else:
            return False
        for node in reversed(missing):
            if not self.play(node.actions) or self.now.score != node.score:
                return False
            method = self.backend.method
            if method == "clone" or (method == "copy" and node is trajectory):
                self._remember(node)
        return True

    def snapshot(self, trajectory: Trajectory) -> SavedState | None:
        if trajectory in self._snapshots:
            return self._snapshots[trajectory]
        return self.backend.save(0, self.now.observation) if self.go_to(trajectory) else None

    def forget(self, but: set[int]) -> None:
        """Drop every snapshot, except of the resets with these seeds."""
        self._free += sum(node.size for node in self._snapshots.values())
        self._snapshots.clear()
        self._roots = {seed: node for seed, node in self._roots.items() if seed in but}

    def _remember(self, trajectory: Trajectory) -> None:
        snapshot = self.backend.save(0, self.now.observation)
        self._snapshots[trajectory] = snapshot._replace(lives=self._lives)
        self._free -= snapshot.size
        while self._free < 0:
            self._free += self._snapshots.popitem(last=False)[1].size

    def _arrive(self, observation: Arrays, score: float, collected: float) -> None:
        self.now, self._lives = (SearchStep(observation, 0.0, score, collected, False, False), 0)
