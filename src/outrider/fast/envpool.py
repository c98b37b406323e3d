"""EnvPool without its Python layer, which costs more than a step of a small simulator.

The calls that are used here are private. A test holds them to the public ones.
"""

from collections import UserDict
from functools import cached_property
from operator import itemgetter
from typing import Any

from outrider.types import Array


class DirectPool:
    """In the place of a pool with one player and one array of actions."""

    def __init__(self, pool: Any) -> None:
        self.pool, self.dtype = pool, pool._spec._action_spec[-1][0]
        keys = pool._state_keys
        is_flat = "obs" in keys
        self.read = is_flat and itemgetter(*map(keys.index, ("obs", "reward", "done", "trunc")))

    def send(self, actions: Array, ids: Array) -> None:
        self.pool._send([ids, ids, actions.astype(self.dtype, order="C", copy=False)])

    def recv(self) -> Any:
        state = self.pool._recv()
        if not self.read:
            return self.pool._to(state, False, True)
        observations, rewards, done, truncated = self.read(state)
        return observations, rewards, done > truncated, truncated, _Info(self.pool, state)

    def reset(self, ids: Array) -> Any:
        self.pool._reset(ids)
        return self.pool._to(self.pool._recv(), True, True)


class _Info(UserDict[str, Any]):
    """Put together when it is read, which is seldom."""

    def __init__(self, pool: Any, state: list[Array]) -> None:
        self.pool, self.state = pool, state

    @cached_property
    def data(self) -> Any:  # type: ignore[override]
        return self.pool._to(self.state, True, True)[1]


def direct(pool: Any) -> Any:
    return DirectPool(pool) if len(pool._spec._action_keys) == 3 else pool
