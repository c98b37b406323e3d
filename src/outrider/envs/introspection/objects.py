"""Finding the user's own objects in an environment, and telling whether a value has changed."""

import random
import sys
import sysconfig
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from types import GeneratorType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from xxhash import xxh3_64_hexdigest

from outrider.envs.families.base import Env
from outrider.envs.pettingzoo import GameEnv

LIBRARIES = (
    "gymnasium",
    "minigrid",
    "ale_py",
    "pettingzoo",
    "mpe2",
    "outrider",
    "builtins",
    "typing",
    "abc",
)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
MAX_DEPTH, SAMPLES = 3, 32  # how deep a digest looks, and at how many items of a container


def users_layers(env: Env) -> list[Env]:
    """Return the user's own wrappers, outermost first, and their environment if it is theirs."""
    if isinstance(env, GameEnv):
        return users_layers(env.raw)
    inner = users_layers(env.env) if isinstance(env, gym.Wrapper) else []
    return inner if type(env).__module__.partition(".")[0] in LIBRARIES else [env, *inner]


def packages_of(env: Env) -> frozenset[str]:
    """Return the packages that define the user's layers and their base classes."""
    modules = (base.__module__ for layer in users_layers(env) for base in type(layer).__mro__)
    return frozenset(module.partition(".")[0] for module in modules).difference(LIBRARIES)


@cache
def is_users_module(name: str, packages: frozenset[str]) -> bool:
    """Return whether a module is in one of these packages, or in no installed package at all."""
    if (package := name.partition(".")[0]) in packages:
        return True
    if package in LIBRARIES or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not (file.startswith(sysconfig.get_path("purelib")) or "-packages" in file)


def is_users_class(kind: type, packages: frozenset[str]) -> bool:
    """Return whether its instances are the user's own, and hold nothing but their attributes."""
    is_python = kind.__new__ is object.__new__  # type: ignore[comparison-overlap]
    return kind is SimpleNamespace or (is_python and is_users_module(kind.__module__, packages))


def attributes(value: Any) -> dict[str, Any]:
    """Return an object's own attributes, including those in slots."""
    state = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, {})
    return {**(own or {}), **slots}


def generator_state(generator: Any) -> Any:
    """Return the state of a random number generator of NumPy, Python or torch, as plain data."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, random.Random):
        version, words, spare = generator.getstate()
        return [version, np.array(words, np.uint32), spare]
    return generator.get_state().numpy()


def digest(value: object) -> str:
    """Return a hash of a sample of the value, which costs little however large it is."""
    return xxh3_64_hexdigest(repr(_sample(value, MAX_DEPTH)).encode(errors="replace"))


def _sample(value: object, depth: int) -> object:
    match value:
        case None | int() | float() | np.generic():
            return value
        case str() | bytes():
            return value[: 1 << 16]
        case np.ndarray():
            sample = value.flat[:: value.size // SAMPLES**2 + 1]
            return _sample(sample.tolist(), depth) if value.dtype.hasobject else sample.tobytes()
        case _ if type(value) in GENERATORS:
            return generator_state(value)
        case _ if not depth or callable(value) or isinstance(value, ModuleType | gym.Space):
            return None
        case Mapping():
            return len(value), _sample([*islice(value.values(), SAMPLES)], depth)
        case list() | tuple() | deque():
            items = (value[i] for i in range(0, len(value), len(value) // SAMPLES + 1))
            return len(value), [_sample(item, depth - 1) for item in items]
        case set() | frozenset():
            return len(value)
        case GeneratorType():
            frame = value.gi_frame
            return frame and (frame.f_lasti, _sample(dict(frame.f_locals), depth))
        case Iterator() if not hasattr(value, "__dict__"):
            with suppress(TypeError), warnings.catch_warnings(action="ignore"):
                return _sample(value.__reduce__()[1:], depth)  # its position
    return _sample(getattr(value, "__dict__", None), depth)
