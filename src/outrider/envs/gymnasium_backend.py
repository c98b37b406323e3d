"""Gymnasium environments in this process. Each episode has its own seed, so replays are short."""

from collections.abc import Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from outrider.envs.action_log import ActionLog
from outrider.envs.calls import BEFORE_RESET, EnvCall, Schedule
from outrider.envs.contract import TURN, Backend, Step, Turn, concatenate
from outrider.envs.describing import describe
from outrider.envs.episodes import COST
from outrider.envs.families.base import Family, envpool_ids
from outrider.envs.guard import EnvGuard
from outrider.envs.introspection.carried import CarriedState
from outrider.envs.introspection.objects import users_layers
from outrider.envs.making import Factory, Sized, registered
from outrider.envs.reading import (
    Transition,
    add_to_sums,
    cost_of,
    read_observation,
    read_step,
    read_turn,
    scalars_of,
    with_sums,
)
from outrider.envs.subprocess_backend import SubprocessBackend
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.spaces.fields import MASK
from outrider.system.child import ChildError, obstacle_to_sending
from outrider.system.references import Instance
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays, Progress, State

MAX_REPLAY_STEPS = 100_000  # of one episode


def find(family: Family, factory: Factory | None) -> Task:
    if factory is None and type(family) is Family:
        if family.id in gym.registry:
            factory = registered(family.id)
        elif family.id in envpool_ids():
            raise UsageError(f"Gymnasium has no {family.id!r}. Use --backend envpool.")
    task = describe(family, factory)
    if isinstance(factory, Sized) and not task.size:  # its num_envs means something else
        task = describe(family, factory := factory.factory)
    if task.is_users and not task.size:
        try:
            describe(family, factory)
        except RunError:
            raise
        except Exception as error:
            return _in_new_processes(task, error)
    return task


def _in_new_processes(task: Task, error: Exception) -> Task:
    """Return the task with a process for each environment, for an engine that starts only once."""
    if not obstacle_to_sending(task := replace(task, sharing="isolated")):
        with suppress(ChildError), closing(start(task, 1, Seeds(0, Purpose.PROBE), 1, 1)) as one:
            one.reset()
            return task
    raise UsageError(
        f"{task.settings.id} cannot be made again after its close(): {error!r:.200}. Let close()"
        " release all that it holds."
    ) from error


def start(task: Task, num_envs: int, seeds: Seeds, threads: int, processes: int) -> Backend:
    if processes := num_envs if task.sharing == "isolated" and not task.wrap else processes:
        return SubprocessBackend(GymnasiumBackend, task, num_envs, seeds, processes)
    return GymnasiumBackend(task, range(num_envs), seeds)


class GymnasiumBackend:
    """The environments numbered `indices`, stepped one after another.

    Attributes:
        resets_by_seed: Whether a seed alone says how an episode starts, so that a replay can play
            through several. A subclass whose `_begin` loads saved states sets this to False.
    """

    resets_by_seed: ClassVar[bool] = True

    def __init__(
        self, task: Task, indices: Sequence[int], seeds: Seeds, is_watched: bool = True
    ) -> None:
        self.task, self.indices, self.spaces = task, indices, task.spaces()
        self.guard = EnvGuard(task, [seeds.integer(index, 0) for index in indices], is_watched)
        self.envs = list(self.guard.envs)
        self.carried: list[CarriedState] = []  # only a user's environments have any
        is_alone, has_played = len(self.envs) == 1, isinstance(task.factory, Instance)
        for env in self.envs if users_layers(self.envs[0]) else ():
            sibling = self.carried[0] if self.carried else None
            self.carried.append(CarriedState(env, sibling, is_alone, has_played))
        self.calls: list[Schedule] = []  # that each current episode has had
        self._lent: tuple[list[Schedule], list[State]] | None = None  # from a restart to the replay
        self.restart(seeds)

    def restart(self, seeds: Seeds, limit: int | None = None) -> None:
        if self.calls and not self._lent:
            self._lent = self.calls, [carried.now() for carried in self.carried]
        self.seeds, self.limit, count = seeds, limit, len(self.envs)
        self.episodes, self.lengths, self.scores = [0] * count, [0] * count, [0.0] * count
        self.actions = [
            ActionLog((self.spaces.actions.width,), MAX_REPLAY_STEPS) for _ in self.envs
        ]
        self.sums: list[dict[Any, float]] = [{} for _ in self.envs]  # of its infos so far
        self.calls = [{} for _ in self.envs]

    def reset(self) -> Arrays:
        with self.guard.private_generators():
            return concatenate([self._start(i, n + 1) for i, n in enumerate(self.episodes)])

    def step(self, actions: Array, ids: Array | None = None) -> Step:
        with self.guard.private_generators():
            if ids is None:
                return self._step_all(actions, range(len(self.envs)))
            return self._step_all(actions[ids], ids.tolist())

    def _step_all(self, actions: Array, ids: Sequence[int]) -> Step:
        observations, outcomes, final_obs, infos, readings = [], [], [], [], []
        signals, decoded = self.task.family.signals, self.spaces.actions.decode_each(actions)
        costs: list[float] | None = None if self.task.settings.cost_limit is None else []
        turns: list[Turn] = []
        for i, row, action in zip(ids, actions, decoded, strict=True):
            observation, reward, terminated, done, info = self._step(i, row, action)
            outcomes.append((reward, terminated, done))
            readings.append(self.task.family.read_signals(self.envs[i], info))
            if costs is not None:
                costs.append(cost_of(info))
            if self.task.agents:
                turns.append(read_turn(self.spaces, info.pop(TURN)))
            if done:
                final_obs.append(observation)
                infos.append(with_sums(scalars_of(info), self.sums[i], signals))
                observation = self._start_next(i)
            elif info:
                add_to_sums(self.sums[i], info)
            observations.append(observation)
        rewards, terminations, dones = map(np.array, zip(*outcomes, strict=True))
        return Step(
            observations=concatenate(observations),
            rewards=rewards,
            terminated=terminations,
            done=dones,
            final_obs=concatenate(final_obs),
            infos=infos,
            signals=dict(zip(signals, np.array(readings).T, strict=True))
            | ({COST: np.array(costs)} if costs else {})
            | dict(zip(Turn._fields, map(np.array, zip(*turns, strict=True)), strict=False)),
        )

    def call(self, request: EnvCall) -> list[Any]:
        with self.guard.private_generators():
            return [self._apply(i, request) for i in range(len(self.envs))]

    def state_dict(self) -> State:
        logs = [log.array() for log in self.actions]
        return {
            "episodes": list(self.episodes),
            "scores": list(self.scores),
            "actions": logs,
            "lengths": list(self.lengths),
            "carried": [carried.state_dict() for carried in self.carried] or [None] * len(logs),
        }

    def replay(self, state: State, report: Progress) -> Arrays | None:
        """Put the carried state back, and then play the logged seeds, actions and calls."""
        (calls, fallback), self._lent = self._lent or ([{} for _ in self.envs], []), None
        calls, reached = state.get("calls") or calls, None
        saved = [snapshot for snapshot in state["carried"] if snapshot and self.carried]
        with self.guard.private_generators():
            for i, schedule in enumerate(calls):
                self._catch_up(i, schedule, BEFORE_RESET)
            for i, snapshot in enumerate(saved):
                if snapshot["episode"] > 1 and not self.carried[i].has_reset:
                    GymnasiumBackend._begin(self, i, 1)  # a first reset may load the data set
                    self.carried[i].after_reset()
            before, was_lent = [carried.now() for carried in self.carried], bool(fallback)
            try:
                rewound = [self.carried[i].rewind(s, was_lent) for i, s in enumerate(saved)]
                reached = self._replay_all(state, calls, report) if all(rewound) else None
            except Exception as error:  # the snapshot may not fit something that was not saved
                if not saved or isinstance(error, RunError | UsageError):
                    raise
                fallback = fallback or before
            self.episodes = list(state["episodes"])
            for i, schedule in enumerate(calls):  # some are left if play went another way
                for length in [*schedule]:
                    self._catch_up(i, schedule, length)
            for i, changes in enumerate(fallback if reached is None else ()):
                self.carried[i].restore(changes)
        return reached

    def _replay_all(self, state: State, calls: list[Schedule], report: Progress) -> Arrays | None:
        if state["lengths"] != [*map(len, state["actions"])]:
            return None
        observations = []
        for i, (episode, rows) in enumerate(zip(state["episodes"], state["actions"], strict=True)):
            saved = state["carried"][i] or {"episode": episode, "earlier": rows[:0], "unsaved": {}}
            rows = np.concatenate([saved["earlier"].reshape(-1, rows.shape[1]), rows])
            observation = self._replay_one(i, saved["episode"], episode, rows, calls[i])
            unsaved = self.carried[i].unsaved() if self.carried else {}
            if observation is None or not saved["unsaved"].items() <= unsaved.items():
                return None
            observations.append(observation)
            report(i + 1, len(self.envs))
        has_arrived = (self.scores, self.lengths) == (state["scores"], state["lengths"])
        return concatenate(observations) if has_arrived else None

    def _replay_one(
        self, i: int, first: int, last: int, rows: Array, calls: Schedule
    ) -> Arrays | None:
        """Play these actions from episode `first` into `last`. Return None if they go elsewhere."""
        observation = self._start(i, first)
        for row, action in zip(rows, self.spaces.actions.decode_each(rows), strict=True):
            if is_last := self.episodes[i] == last:
                self._catch_up(i, calls, self.lengths[i])
            if not self._is_legal(row, observation):
                return None
            observation, _, _, done, info = self._step(i, row, action)
            add_to_sums(self.sums[i], info)
            if done and is_last:
                return None
            if done:
                observation = self._start_next(i)
        self._catch_up(i, calls, self.lengths[i])
        return observation if self.episodes[i] == last else None

    def _catch_up(self, i: int, calls: Schedule, length: int) -> None:
        for request in calls.pop(length, ()):
            self._apply(i, request)

    def close(self) -> None:
        self.carried.clear()
        self.envs.clear()  # one that has no close() lets go of its port when it is freed
        self.guard.close()

    def _apply(self, i: int, request: EnvCall) -> Any:
        if self.carried and request.kind != "get":
            self.calls[i].setdefault(self.lengths[i], []).append(request)
        own = deepcopy(request)  # as in subprocesses, no two environments share an argument
        return self.guard.run(i, lambda: own.apply(self.envs[i]))

    def _count_anew(self, i: int, episode: int) -> None:
        self.episodes[i], self.lengths[i], self.scores[i] = episode, 0, 0.0
        self.actions[i].clear()
        self.sums[i].clear()
        self.calls[i].clear()

    def _start(self, i: int, episode: int) -> Arrays:
        """Begin an episode from which a replay can start."""
        if not self.carried:
            return self._begin(i, episode)
        self.carried[i].before_reset(episode)
        observation = self._begin(i, episode)
        self.carried[i].after_reset()
        return observation

    def _start_next(self, i: int) -> Arrays:
        """Begin the episode after one that is done, with a snapshot only if one is due."""
        # A replay can play through the last episode only if its seed and actions say all about it.
        if self.carried and self.resets_by_seed and self.actions[i] and not self.calls[i]:
            earlier = self.carried[i].earlier_actions
            earlier += self.actions[i].data
            if not self.carried[i].is_due(len(earlier) // (4 * self.spaces.actions.width)):
                return self._begin(i, self.episodes[i] + 1)
        return self._start(i, self.episodes[i] + 1)

    def _begin(self, i: int, episode: int) -> Arrays:
        self._count_anew(i, episode)
        env, seed = self.envs[i], self.seeds.integer(self.indices[i], episode)
        return self.guard.run(
            i, lambda: read_observation(self.spaces, env, *env.reset(seed=seed)), seed
        )

    def _step(self, i: int, row: Array, action: Any) -> Transition:
        env = self.envs[i]
        outcome = self.guard.run(i, lambda: read_step(self.spaces, env, env.step(action)))
        self.scores[i] += outcome.reward
        self.lengths[i] += 1
        self.actions[i].append(row)
        return outcome.as_final() if self.lengths[i] == self.limit else outcome

    def _is_legal(self, row: Array, observation: Arrays) -> bool:
        actions, mask = self.spaces.actions, observation.get(MASK)
        return mask is None or bool(actions.are_legal(row[None], mask)[0])
