"""Gymnasium environments whose state can be put back: by their own clone, or by a copy."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from pickle import dumps
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from outrider.envs.families.base import Env
from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.reading import Transition, read_observation
from outrider.envs.task import Task
from outrider.system.generators import globals_state, load_globals
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays

UNKNOWN_BYTES = 1 << 20


class SavedState(NamedTuple):
    """A saved state. It stays in memory, and a checkpoint holds trajectories instead."""

    state: Any
    observation: Arrays  # an emulator's screen is stale after a restore
    generators: Any  # the global ones, if the environment has streams of its own in them
    size: int  # in bytes, roughly
    lives: int = 0


class RestorableBackend(GymnasiumBackend):
    """Call its methods within `guard.private_generators`. `method` is clone, copy or replay."""

    resets_by_seed = False

    def __init__(self, task: Task, indices: Sequence[int], seeds: Seeds, method: str) -> None:
        super().__init__(task, indices, seeds)
        self.method = method

    def begin(self, i: int, seed: int) -> Arrays:
        env = self.envs[i] = self.guard.envs[i]  # a reset is never that of a copy
        return self.guard.run(
            i, lambda: read_observation(self.spaces, env, *env.reset(seed=seed)), seed
        )

    def advance(self, i: int, row: Array) -> Transition:
        """Take a step that leaves nothing in the episode's action log."""
        self._count_anew(i, self.episodes[i])
        return self._step(i, row, self.spaces.actions.decode_each(row[None])[0])

    def save(self, i: int, observation: Arrays) -> SavedState:
        def take() -> SavedState:
            state, size = (_clone if self.method == "clone" else _copy)(self.envs[i])
            size += sum(each.nbytes for each in observation.values())
            if not self.guard.is_private:
                return SavedState(state, observation, None, size)
            generators = globals_state(), torch.get_rng_state()
            return SavedState(state, observation, generators, size + 12_000)

        return self.guard.run(i, take)

    def load(self, i: int, snapshot: SavedState) -> Arrays:
        def put_back() -> None:
            if self.method == "clone":
                _restore(self.envs[i], snapshot.state)
            else:
                self.envs[i] = deepcopy(snapshot.state)
            if snapshot.generators:
                load_globals(snapshot.generators[0])
                torch.set_rng_state(snapshot.generators[1])

        self.guard.run(i, put_back)
        return snapshot.observation

    def reseed(self, i: int, seed: int) -> None:
        """Seed the environment's generators anew, so that its luck does not repeat."""

        def seed_all() -> None:
            for n, each in enumerate(_generators(self.envs[i])):
                if isinstance(each, np.random.Generator):
                    each.bit_generator.state = type(each.bit_generator)(seed + n).state
                else:
                    each.seed(seed + n)

        self.guard.run(i, seed_all, seed)

    def _begin(self, i: int, episode: int) -> Arrays:
        self.envs[i] = self.guard.envs[i]
        return super()._begin(i, episode)


def _layers(env: Env) -> Iterator[Env]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def _generators(env: Env) -> list[Any]:
    kinds = np.random.Generator | np.random.RandomState | random.Random
    return [e for layer in _layers(env) for e in vars(layer).values() if isinstance(e, kinds)]


def _clone(env: Any) -> tuple[Any, int]:
    """The simulator's own state, its generator's, and the wrappers' numbers, such as a timer."""
    *wrappers, inner = _layers(env)
    numbers = [{k: e for k, e in vars(w).items() if isinstance(e, int | float)} for w in wrappers]
    state, size = (env.unwrapped.clone_state(), inner.np_random.bit_generator.state), UNKNOWN_BYTES
    with suppress(Exception):  # a handle of the simulator's need not pickle
        size = len(dumps(state)) + 2000
    return (*state, numbers), size


def _restore(env: Any, state: Any) -> None:
    own, env.unwrapped.np_random.bit_generator.state, numbers = state
    env.unwrapped.restore_state(own)
    for wrapper, values in zip(_layers(env), numbers, strict=False):
        vars(wrapper).update(values)


def _copy(env: Env) -> tuple[Env, int]:
    made: dict[int, Any] = {}
    return deepcopy(env, made), sum(map(sys.getsizeof, made.values()))
