"""What a user's environment holds in Python, as digests: to tell when it changes, and name it."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from types import ModuleType

import gymnasium as gym
import numpy as np
from xxhash import xxh3_64_hexdigest

from outrider.envs.families.base import Env

LIBRARIES = ("gymnasium", "minigrid", "ale_py", "outrider", "builtins", "typing", "abc")
MAX_DEPTH, MAX_ITEMS, MAX_BYTES = 3, 32, 1 << 16  # of each value that is looked into


def users_layers(env: Env) -> Iterator[Env]:
    """The wrappers, and the environment within them, whose classes are not known ones."""
    if not _is_known(type(env)):
        yield env
    if isinstance(env, gym.Wrapper):
        yield from users_layers(env.env)


def own_attributes(env: Env) -> dict[str, str]:
    found = {k: value for layer in users_layers(env) for k, value in vars(layer).items()}
    return {k: _digest(value) for k, value in found.items() if not isinstance(value, gym.Env)}


def common_attributes(env: Env) -> dict[str, str]:
    """Those of its classes and their modules, which every copy in a process can reach."""
    classes = [kind for e in users_layers(env) for kind in type(e).__mro__ if not _is_known(kind)]
    owners = [*classes, *(sys.modules.get(kind.__module__, kind) for kind in classes)]
    found = {name: value for owner in owners for name, value in vars(owner).items()}
    return {name: _digest(value) for name, value in found.items() if not name.startswith("__")}


def differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def _is_known(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in LIBRARIES


def _digest(value: object) -> str:
    return xxh3_64_hexdigest(repr(_outline(value, MAX_DEPTH)).encode(errors="replace"))


def _outline(value: object, depth: int) -> object:
    match value:
        case None | bool() | int() | float() | np.generic():
            return value
        case str() | bytes():
            return value[:MAX_BYTES]
        case np.ndarray():
            return None if value.dtype.hasobject else value.flat[: MAX_BYTES // 8].tobytes()
        case np.random.Generator():
            return value.bit_generator.state
        case _ if not depth or callable(value) or isinstance(value, ModuleType | gym.Space):
            return None
        case Mapping():
            return _outline([*islice(value.values(), MAX_ITEMS), len(value)], depth)
        case list() | tuple() | deque():
            return len(value), [_outline(each, depth - 1) for each in islice(value, MAX_ITEMS)]
        case set() | frozenset():
            return len(value)
    return _outline(getattr(value, "__dict__", None), depth)
