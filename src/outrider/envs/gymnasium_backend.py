"""Gymnasium environments in this process. Each episode has its own seed, so it replays alone."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.envs.carried import own_attributes, users_layers
from outrider.envs.changes import BEFORE_RESET, Order
from outrider.envs.contract import Backend, Step, concatenate
from outrider.envs.copies import Copies, watchdog_for
from outrider.envs.families.base import Family, envpool_ids
from outrider.envs.families.minigrid import MISSION, MiniGrid, is_minigrid, is_mission
from outrider.envs.making import (
    OLD_API,
    Factory,
    Sized,
    as_single,
    construct,
    mask_of,
    registered,
    time_limits,
)
from outrider.envs.reading import (
    Transition,
    add_to_sums,
    read_observation,
    read_step,
    scalars_of,
    with_sums,
)
from outrider.envs.simulator import is_vector
from outrider.envs.subprocess_backend import SubprocessBackend
from outrider.envs.task import Task
from outrider.envs.vector_backend import VectorBackend
from outrider.envs.vectors import describe_vector
from outrider.errors import RunError, UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.trees import Space
from outrider.system.child import ChildError, obstacle_to_sending
from outrider.system.generators import own_globals
from outrider.system.references import Instance
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays, Progress, State

MAX_REPLAY_STEPS, MAX_REPLAY_BYTES = 100_000, 16 << 20  # of one episode's actions


def find(family: Family, factory: Factory | None) -> Task:
    if factory is None and type(family) is Family:
        if family.id in gym.registry:
            factory = registered(family.id)
        elif family.id in envpool_ids():
            raise UsageError(f"Gymnasium has no {family.id!r}. Use --backend envpool.")
    task = _describe(family, factory)
    if isinstance(factory, Sized) and not task.simulator:  # its num_envs means something else
        task = _describe(family, factory := factory.factory)
    if task.is_users and not task.size:
        try:
            _describe(family, factory)
        except RunError:
            raise
        except Exception as error:
            return _in_new_processes(task, error)
    return task


def _in_new_processes(task: Task, error: Exception) -> Task:
    """Some engines start only once in a process, even if they were closed."""
    if not obstacle_to_sending(task := replace(task, copies="isolated")):
        with suppress(ChildError), closing(start(task, 1, Seeds(0, Purpose.PROBE), 1, 1)) as one:
            one.reset()
            return task
    raise UsageError(
        f"{task.settings.id} cannot be made again after its close(): {error!r:.200}. Let close()"
        " release all that it holds."
    ) from error


def _describe(family: Family, factory: Factory | None) -> Task:
    with (
        own_globals(seed := Seeds(0, Purpose.PROBE).integer()),
        closing(watchdog_for(family.settings)) as watchdog,
        watchdog.starting(),
        ExitStack() as stack,
    ):
        if is_vector(made := construct(family, factory)):
            if family.wrappers:
                if hasattr(made, "close") and not isinstance(factory, Instance):
                    made.close()
                raise UsageError(
                    f"a wrapper takes one environment, but {family.id} is a vector. Wrap it in the"
                    " function that makes it."
                )
            task = describe_vector(made, family, factory, seed)
            return replace(task, observation_space=_with_text_missions(task.observation_space))
        env = stack.enter_context(closing(as_single(made, family, factory)))
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        if not any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            raise UsageError(OLD_API)
        first = env.reset(seed=seed)
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
            raise UsageError(OLD_API)
        if type(family) is Family and is_minigrid(env):
            family, wrappers = MiniGrid(family.settings), family.wrappers
            family.wrappers = wrappers
        has_choices = not isinstance(env.action_space, spaces.Box)
        masked = has_choices and mask_of(env, *first) is not None
        limit = min((each._max_episode_steps for each in time_limits(env)), default=None)
        observation = _with_text_missions(env.observation_space)
        is_users = isinstance(factory, Instance) or bool([*users_layers(env), *family.wrappers])
        facts = observation, env.action_space, masked, limit, is_users
        return Task(family, factory, "gymnasium", *facts)


def start(task: Task, num_envs: int, seeds: Seeds, threads: int, processes: int) -> Backend:
    if task.simulator:
        return VectorBackend(task, task.simulator, seeds)
    if processes := num_envs if task.copies == "isolated" and not task.wrap else processes:
        return SubprocessBackend(GymnasiumBackend, task, num_envs, seeds, processes)
    return GymnasiumBackend(task, range(num_envs), seeds)


class GymnasiumBackend:
    """The environments numbered `indices`, stepped one after another."""

    def __init__(
        self, task: Task, indices: Sequence[int], seeds: Seeds, is_watched: bool = True
    ) -> None:
        self.task, self.indices, self.spaces = task, indices, task.spaces()
        self.copies = Copies(task, [seeds.integer(index, 0) for index in indices], is_watched)
        self.envs = list(self.copies.envs)
        self._as_made = own_attributes(self.envs[0])
        self._most_bytes = min(MAX_REPLAY_STEPS * 4 * self.spaces.actions.width, MAX_REPLAY_BYTES)
        self.restart(seeds)

    def restart(self, seeds: Seeds, limit: int | None = None) -> None:
        self.seeds, self.limit, count = seeds, limit, len(self.envs)
        self.episodes, self.lengths, self.scores = [0] * count, [0] * count, [0.0] * count
        self.patience, self.deadlines = self.task.patience(seeds), [np.inf] * count
        self.actions = [bytearray() for _ in self.envs]  # the flat rows of each current episode
        self.sums: list[dict[Any, float]] = [{} for _ in self.envs]  # of its infos so far

    def reset(self) -> Arrays:
        with self.copies.kept_apart():
            return concatenate([self._begin(i, n + 1) for i, n in enumerate(self.episodes)])

    def step(self, actions: Array, ids: Array | None = None) -> Step:
        with self.copies.kept_apart():
            return self._step_all(actions, range(len(self.envs)) if ids is None else ids.tolist())

    def _step_all(self, actions: Array, ids: Sequence[int]) -> Step:
        observations, outcomes, finals, infos, readings = [], [], [], [], []
        signals, decoded = self.task.family.signals, self.spaces.actions.decode_each(actions)
        for i, row, action in zip(ids, actions, decoded, strict=True):
            observation, reward, terminated, ended, info = self._step(i, row, action)
            outcomes.append((reward, terminated, ended))
            readings.append(self.task.family.read_signals(self.envs[i], info))
            if ended:
                finals.append(observation)
                infos.append(with_sums(scalars_of(info), self.sums[i], signals))
                observation = self._begin(i, self.episodes[i] + 1)
            elif info:
                add_to_sums(self.sums[i], info)
            observations.append(observation)
        rewards, terminations, ends = map(np.array, zip(*outcomes, strict=True))
        by_name = dict(zip(signals, np.array(readings).T, strict=True))
        following, last = concatenate(observations), concatenate(finals)
        return Step(following, rewards, terminations, ends, last, infos, by_name)

    def ask(self, order: Order) -> list[Any]:
        with self.copies.kept_apart():
            return [self._carry_out(i, order) for i in range(len(self.envs))]

    def state_dict(self) -> State:
        width = self.spaces.actions.width
        logs = [np.frombuffer(bytes(log), np.float32).reshape(-1, width) for log in self.actions]
        return {
            "episodes": list(self.episodes),
            "scores": list(self.scores),
            "actions": logs,
            "lengths": list(self.lengths),
            "attributes": [self._attributes(i) for i in range(len(self.envs))],
        }

    def replay(self, state: State, report: Progress) -> Arrays | None:
        due = state.get("orders") or [{} for _ in self.envs]
        with self.copies.kept_apart():
            reached = self._replay(state, due, report)
            for i, left in enumerate(due):  # if play went another way
                for order in chain(*left.values()):
                    self._carry_out(i, order)
        return reached

    def _replay(
        self, state: State, due: list[dict[int, list[Order]]], report: Progress
    ) -> Arrays | None:
        def catch_up(i: int, length: int) -> None:
            for order in due[i].pop(length, ()):
                self._carry_out(i, order)

        observations, lengths = [], [*map(len, state["actions"])]
        self.episodes = list(state["episodes"])
        if state["lengths"] != lengths:
            return None
        for i, rows in enumerate(state["actions"]):
            catch_up(i, BEFORE_RESET)
            observation, ended = self._begin(i, state["episodes"][i]), False
            catch_up(i, 0)
            for row, action in zip(rows, self.spaces.actions.decode_each(rows), strict=True):
                # A game that has gone another way may end, or forbid the logged action.
                if ended or not self._is_legal(row, observation):
                    return None
                observation, _, _, ended, info = self._step(i, row, action)
                add_to_sums(self.sums[i], info)
                catch_up(i, self.lengths[i])
            if ended:
                return None
            observations.append(observation)
            report(i + 1, len(self.envs))
        return concatenate(observations) if self.scores == state["scores"] else None

    def close(self) -> None:
        self.envs.clear()  # one that has no close() lets go of its port when it is freed
        self.copies.close()

    def _carry_out(self, i: int, order: Order) -> Any:
        own = deepcopy(order)  # as in a subprocess, no two share what they are given
        return self.copies.call(i, lambda: own.carry_out(self.envs[i]))

    def _count_anew(self, i: int, episode: int) -> None:
        self.episodes[i], self.lengths[i], self.scores[i] = episode, 0, 0.0
        self.deadlines[i] = np.inf
        self.actions[i].clear()
        self.sums[i].clear()

    def _begin(self, i: int, episode: int) -> Arrays:
        self._count_anew(i, episode)
        env, seed = self.envs[i], self.seeds.integer(self.indices[i], episode)
        return self.copies.call(
            i, lambda: read_observation(self.spaces, env, *env.reset(seed=seed)), seed
        )

    def _step(self, i: int, row: Array, action: Any) -> Transition:
        env = self.envs[i]
        outcome = self.copies.call(i, lambda: read_step(self.spaces, env, env.step(action)))
        self.scores[i] += outcome.reward
        self.lengths[i] += 1
        if self.lengths[i] * row.nbytes <= self._most_bytes:
            self.actions[i] += row.tobytes()
        else:  # too long to replay
            self.actions[i].clear()
        if self.patience and outcome.reward > 0:
            self.deadlines[i] = self.lengths[i] + self.patience
        is_cut = self.lengths[i] in (self.limit, self.deadlines[i])
        return outcome.cut_short() if is_cut else outcome

    def _attributes(self, i: int) -> dict[str, str]:
        """Those of the very first environment that have changed since it was made."""
        now = {} if self.indices[i] else own_attributes(self.envs[i])
        return {name: digest for name, digest in now.items() if digest != self._as_made.get(name)}

    def _is_legal(self, row: Array, observation: Arrays) -> bool:
        actions, mask = self.spaces.actions, observation.get(MASK)
        return mask is None or bool(actions.are_legal(row[None], mask)[0])


def _with_text_missions(space: Space) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_text_missions(part)) for key, part in space.items()])
    return MISSION if is_mission(space) else space
