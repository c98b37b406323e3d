"""EnvPool without its Python layer, which costs more than a step of a small simulator.

The calls that are used here are private. A test holds them to the public ones.
"""

from typing import Any

from outrider.types import Array


class DirectPool:
    """In the place of a pool with one player and one array of actions."""

    def __init__(self, pool: Any) -> None:
        self.pool, self.dtype = pool, pool._spec._action_spec[-1][0]

    def send(self, actions: Array, ids: Array) -> None:
        self.pool._send([ids, ids, actions.astype(self.dtype, order="C", copy=False)])

    def recv(self) -> Any:
        return self.pool._to(self.pool._recv(), False, True)

    def reset(self, ids: Array) -> Any:
        self.pool._reset(ids)
        return self.pool._to(self.pool._recv(), True, True)


def direct(pool: Any) -> Any:
    return DirectPool(pool) if len(pool._spec._action_keys) == 3 else pool
