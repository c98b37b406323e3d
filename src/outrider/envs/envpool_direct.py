"""EnvPool without its Python layer, which costs more than a step of a small simulator.

The calls that are used here are private. A test holds them to the public ones.
"""

import ctypes
import os
import sys
from collections import UserDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, cached_property
from operator import itemgetter
from typing import Any

import psutil

from outrider.envs.envpool_backend import EnvPoolBackend
from outrider.envs.vector import VectorEnv
from outrider.types import Array


class DirectPool:
    """In the place of a pool with one array of actions."""

    def __init__(self, pool: Any, followers: set[int]) -> None:
        self.followers, self.cpu = followers, -1  # the threads that keep to their caller's CPU
        self.pool, self.dtype = pool, pool._spec._action_spec[-1][0]
        keys = pool._state_keys
        is_flat, self.places = "obs" in keys, {key: i for i, key in enumerate(keys)}
        self.read = is_flat and itemgetter(*map(keys.index, ("obs", "reward", "done", "trunc")))

    def send(self, actions: Array, ids: Array) -> None:
        self.pool._send([ids, ids, actions.astype(self.dtype, order="C", copy=False)])

    def recv(self) -> Any:
        state = self.pool._recv()
        if not self.read:
            return self.pool._to(state, False, True)
        observations, rewards, done, truncated = self.read(state)
        return observations, rewards, done > truncated, truncated, _Info(self, state)

    def reset(self, ids: Array) -> Any:
        self.pool._reset(ids)
        return self.pool._to(self.pool._recv(), True, True)


class _Info(UserDict[str, Any]):
    """Put together only when all of it is read, which is seldom."""

    def __init__(self, direct: DirectPool, state: list[Array]) -> None:
        self.direct, self.state = direct, state

    def __getitem__(self, key: str) -> Any:
        place = self.direct.places.get(f"info:{key}")
        return self.data[key] if place is None else self.state[place]

    @cached_property
    def data(self) -> Any:  # type: ignore[override]
        return self.direct.pool._to(self.state, True, True)[1]


def direct(make: Callable[..., Any], **options: Any) -> Any:
    """A pool whose threads are placed so that handing a step to them is quick."""
    threads, is_linux = options["num_threads"], sys.platform == "linux"
    fills = is_linux and 1 < threads == os.cpu_count() == len(os.sched_getaffinity(0))
    if fills:  # one on each CPU. Otherwise two often wake on the same
        options = {"thread_affinity_offset": 0, **options}
    is_lone = is_linux and threads == 1
    before = _batch_threads() if is_lone else set()
    with _as_batch_work() if fills or is_lone else nullcontext():
        pool = make(**options)
    followers = _batch_threads() - before if is_lone else set()
    return DirectPool(pool, followers) if len(pool._spec._action_keys) == 3 else pool


@contextmanager
def on_one_cpu(envs: VectorEnv) -> Iterator[None]:
    """Pin the caller and a pool's only thread to one CPU, which is quickest as they take turns.

    That is whichever the system last chose, so runs that share a machine still spread out.
    """
    generations = envs.backend.generations if isinstance(envs.backend, EnvPoolBackend) else []
    pools = [each.pool.inner if envs.agents else each.pool for each in generations]
    with ExitStack() as stack:
        with suppress(OSError):
            for pool in (each for each in pools if getattr(each, "followers", None)):
                stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
                os.sched_setaffinity(0, {cpu := _libc().sched_getcpu()})
                for thread in pool.followers if cpu != pool.cpu else ():
                    os.sched_setaffinity(thread, {cpu})
                pool.cpu = cpu
        yield


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _batch_threads() -> set[int]:
    found = set()
    for thread in psutil.Process().threads():
        with suppress(OSError):  # it has just ended
            found |= {thread.id} if os.sched_getscheduler(thread.id) == os.SCHED_BATCH else set()
    return found


@contextmanager
def _as_batch_work() -> Iterator[None]:
    """Threads that begin inside do not, on waking, push aside the one that is sending them work."""
    with ExitStack() as stack:
        with suppress(OSError):  # a sandbox may forbid it
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
