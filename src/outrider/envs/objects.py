"""Which Python objects are the user's own, and which of them hold plain data."""

import random
import sys
import sysconfig
import warnings
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from itertools import islice
from types import GeneratorType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from xxhash import xxh3_64_hexdigest

from outrider.envs.families.base import Env

LIBRARIES = ("gymnasium", "minigrid", "ale_py", "outrider", "builtins", "typing", "abc")
SCALARS = {type(None), bool, int, float, str}
COLLECTIONS = (list, set, deque)
TABLES = (dict, OrderedDict, defaultdict, Counter)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
MAX_DEPTH, SAMPLES = 3, 32  # of each value that a digest looks into


def layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers from the outermost inward, and then the environment."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def users_layers(env: Env) -> list[Env]:
    return [each for each in layers(env) if _package(type(each)) not in LIBRARIES]


def packages_of(env: Env) -> frozenset[str]:
    """Return the packages that define the user's layers and their base classes."""
    kinds = (kind for each in users_layers(env) for kind in type(each).__mro__)
    return frozenset(map(_package, kinds)).difference(LIBRARIES)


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
    is_python = kind.__new__ is object.__new__ and not issubclass(kind, Enum)  # type: ignore[comparison-overlap]
    return kind is SimpleNamespace or (is_python and is_users_module(kind.__module__, packages))


def attributes(value: Any) -> dict[str, Any]:
    """Return an object's own attributes, with those in slots."""
    state = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, {})
    return {**(own or {}), **slots}


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, random.Random):
        version, words, spare = generator.getstate()
        return [version, np.array(words, np.uint32), spare]
    return generator.get_state().numpy()  # torch's


def load_generator(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1].tolist()), state[2]))
    else:
        generator.set_state(sys.modules["torch"].tensor(state))


def digest(value: object) -> str:
    """Return a hash of a sample of the value, which costs little however large it is."""
    return xxh3_64_hexdigest(repr(_outline(value, MAX_DEPTH)).encode(errors="replace"))


def differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _outline(value: object, depth: int) -> object:
    match value:
        case None | bool() | int() | float() | np.generic():
            return value
        case str() | bytes():
            return value[: 1 << 16]
        case np.ndarray():
            sample = value.flat[:: value.size // SAMPLES**2 + 1]
            return _outline(sample.tolist(), depth) if value.dtype.hasobject else sample.tobytes()
        case _ if type(value) in GENERATORS:
            return generator_state(value)
        case _ if not depth or callable(value) or isinstance(value, ModuleType | gym.Space):
            return None
        case Mapping():
            return len(value), _outline([*islice(value.values(), SAMPLES)], depth)
        case list() | tuple():
            items = value[:: len(value) // SAMPLES + 1]
            return len(value), [_outline(each, depth - 1) for each in items]
        case deque():
            return len(value), _outline([*islice(value, SAMPLES)], depth)
        case set() | frozenset():
            return len(value)
        case GeneratorType():
            frame = value.gi_frame
            return frame and (frame.f_lasti, _outline(dict(frame.f_locals), depth))
        case Iterator() if not hasattr(value, "__dict__"):
            with suppress(TypeError), warnings.catch_warnings(action="ignore"):
                return _outline(value.__reduce__()[1:], depth)  # its position
    return _outline(getattr(value, "__dict__", None), depth)
