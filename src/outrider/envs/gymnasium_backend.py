"""Gymnasium environments in this process. Each episode has its own seed, so it replays alone."""

import inspect
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.envs.contract import Backend, Step, concatenate
from outrider.envs.families.base import Family, envpool_ids
from outrider.envs.families.minigrid import MISSION, MiniGrid, is_minigrid, is_mission
from outrider.envs.making import OLD_API, Factory, make, mask_of, registered, time_limits
from outrider.envs.subprocess_backend import SubprocessBackend
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.trees import Space
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays, Progress, State


def find(family: Family, factory: Factory | None) -> Task:
    if factory is None and type(family) is Family:
        if family.id in gym.registry:
            factory = registered(family.id)
        elif family.id in envpool_ids():
            raise UsageError(f"Gymnasium has no {family.id!r}. Use --backend envpool.")
    with closing(make(family, factory)) as env:
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        if not any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            raise UsageError(OLD_API)
        first = env.reset(seed=Seeds(0, Purpose.PROBE).integer())
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
            raise UsageError(OLD_API)
        if type(family) is Family and is_minigrid(env):
            family = MiniGrid(family.settings)
        has_choices = not isinstance(env.action_space, spaces.Box)
        masked = has_choices and mask_of(env, *first) is not None
        limit = min((each._max_episode_steps for each in time_limits(env)), default=None)
        observation = _with_text_missions(env.observation_space)
        return Task(family, factory, "gymnasium", observation, env.action_space, masked, limit)


def start(task: Task, num_envs: int, seeds: Seeds, threads: int, processes: int) -> Backend:
    if processes:
        return SubprocessBackend(GymnasiumBackend, task, num_envs, seeds, processes)
    return GymnasiumBackend(task, range(num_envs), seeds)


class GymnasiumBackend:
    """The environments numbered `indices`, stepped one after another."""

    def __init__(self, task: Task, indices: Sequence[int], seeds: Seeds) -> None:
        self.task, self.indices, self.seeds = task, indices, seeds
        self.spaces = task.spaces()
        self.envs = [task.make() for _ in indices]
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise UsageError("the factory returns the same environment each time. Make a new one.")
        self.episodes = [0] * len(indices)
        self.scores = [0.0] * len(indices)
        self.actions = [bytearray() for _ in indices]  # the flat rows of each current episode

    def reset(self) -> Arrays:
        return concatenate([self._begin(i, episode + 1) for i, episode in enumerate(self.episodes)])

    def step(self, actions: Array) -> Step:
        observations, outcomes, finals, infos, readings = [], [], [], [], []
        signals = self.task.family.signals
        for i, action in enumerate(self.spaces.actions.decode_each(actions)):
            observation, reward, terminated, ended, info = self._step(i, actions[i], action)
            outcomes.append((reward, terminated, ended))
            readings.append(self.task.family.read_signals(self.envs[i], info))
            if ended:
                finals.append(observation)
                infos.append(_plain(info))
                observation = self._begin(i, self.episodes[i] + 1)
            observations.append(observation)
        rewards, terminations, ends = map(np.array, zip(*outcomes, strict=True))
        by_name = dict(zip(signals, np.array(readings).T, strict=True))
        following, last = concatenate(observations), concatenate(finals)
        return Step(following, rewards, terminations, ends, last, infos, by_name)

    def state_dict(self) -> State:
        width = self.spaces.actions.width
        logs = [np.frombuffer(bytes(log), np.float32).reshape(-1, width) for log in self.actions]
        return {"episodes": list(self.episodes), "scores": list(self.scores), "actions": logs}

    def replay(self, state: State, report: Progress) -> Arrays | None:
        observations, faithful = [], True
        for i, rows in enumerate(state["actions"]):
            observation = self._begin(i, state["episodes"][i])
            for row, action in zip(rows, self.spaces.actions.decode_each(rows), strict=True):
                # A game that has gone another way may end, or forbid the logged action.
                faithful = faithful and self._is_legal(row, observation)
                if faithful:
                    observation, _, _, ended, _ = self._step(i, row, action)
                    faithful = not ended
            observations.append(observation)
            report(i + 1, len(self.envs))
        return concatenate(observations) if faithful and self.scores == state["scores"] else None

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _begin(self, i: int, episode: int) -> Arrays:
        self.episodes[i], self.scores[i] = episode, 0.0
        self.actions[i].clear()
        return self._read(i, *self.envs[i].reset(seed=self.seeds.integer(self.indices[i], episode)))

    def _step(self, i: int, row: Array, action: Any) -> tuple[Arrays, float, bool, bool, State]:
        outcome = self.envs[i].step(action)
        if len(outcome) != 5:
            raise UsageError(OLD_API)
        observation, given, terminated, truncated, info = outcome
        try:
            reward = float(given.item() if isinstance(given, np.ndarray) else given)
        except (TypeError, ValueError):
            raise UsageError(f"step gave the reward {given!r:.80}. Return one number.") from None
        if not isinstance(info, dict):
            raise UsageError(f"step gave the info {info!r:.80}. Return a dict, such as {{}}.")
        self.scores[i] += reward
        self.actions[i] += row.tobytes()
        ended = bool(terminated or truncated)
        return self._read(i, observation, info), reward, bool(terminated), ended, info

    def _read(self, i: int, observation: Any, info: State) -> Arrays:
        """A copy, made at once: an environment may reuse its buffer."""
        try:
            arrays = self.spaces.read_one(observation)
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"an observation does not fit {self.spaces.observation} ({error!r:.200}). Correct"
                " the space; `outrider check` tells more."
            ) from None
        if MASK in info and not self.spaces.masked and self.spaces.actions.sizes:
            raise UsageError(f"step gives an {MASK}, but reset does not. Give it in both.")
        if self.spaces.masked:
            mask = mask_of(self.envs[i], observation, info)
            everything = np.ones(self.spaces.mask.shape)
            arrays[MASK] = self.spaces.read_masks(everything if mask is None else mask, 1)
        return arrays

    def _is_legal(self, row: Array, observation: Arrays) -> bool:
        if not self.spaces.masked:
            return True
        actions = self.spaces.actions
        return bool(
            observation[MASK][0, actions.offsets + row[: len(actions.sizes)].astype(int)].all()
        )


def _plain(info: State) -> State:
    """The scalars of an `info`, and a table of achievements, as JSON values."""
    plain = {
        str(key): float(value) if isinstance(value, np.floating) else np.asarray(value).item()
        for key, value in info.items()
        if isinstance(value, int | float)
        or (
            isinstance(value, np.ndarray | np.generic)
            and value.size == 1
            and value.dtype.kind in "biuf"
        )
    }
    if isinstance(info.get("achievements"), dict):
        plain["achievements"] = _plain(info["achievements"])
    return plain


def _with_text_missions(space: Space) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_text_missions(part)) for key, part in space.items()])
    return MISSION if is_mission(space) else space
