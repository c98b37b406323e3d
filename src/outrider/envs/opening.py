"""Starting copies of a task's environment."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import gymnasium as gym

from outrider.envs.contract import Backend
from outrider.envs.finding import backend_module
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.envs.vectors import obstacle_to_tensors
from outrider.errors import UsageError
from outrider.spaces.fields import MASK
from outrider.system.child import obstacle_to_sending
from outrider.system.seeds import Purpose, Seeds

SLOW_STEP = 250e-6  # seconds; below this, talking to a subprocess costs more than it saves
TIMED_STEPS = 15


def open_envs(
    task: Task,
    num_envs: int,
    seeds: Seeds,
    threads: int = 1,
    processes: int = 0,
    lazily: bool = False,
) -> VectorEnv:
    """`threads` serve EnvPool, and `processes` Gymnasium. `lazily` waits for their first use."""
    start = partial(backend_module(task.backend).start, task, num_envs, seeds, threads, processes)
    if task.simulator and not obstacle_to_tensors(task):
        from outrider.envs.tensors import TensorEnv  # it imports torch

        return TensorEnv(task, start(), num_envs)
    return VectorEnv(task, cast(Backend, _Lazy(start)) if lazily else start(), num_envs)


class _Lazy:
    """So that the copies of a warm-up have closed before those of training open."""

    def __init__(self, start: Callable[[], Backend]) -> None:
        self._start = start
        self._backend: Backend | None = None

    def __getattr__(self, name: str) -> Any:
        self._backend = self._backend or self._start()
        return getattr(self._backend, name)

    @cached_property
    def step(self) -> Any:
        return self.__getattr__("step")

    def close(self) -> None:
        if self._backend:
            self._backend.close()


def choose_processes(task: Task, num_envs: int, cpus: int) -> int:
    """How many subprocesses to use. A timing may decide, since results are the same either way."""
    wanted = task.settings.processes
    if task.size and wanted:
        raise UsageError(f"{task.settings.id} is stepped where it is made. Use --env.processes 0.")
    if task.size:
        return 0
    if task.copies == "isolated":
        return num_envs
    if task.backend != "gymnasium" or wanted == 0 or (wanted is None and min(num_envs, cpus) == 1):
        return 0
    obstacle = obstacle_to_sending(task)
    if wanted is None:
        return 0 if obstacle or _step_seconds(task) < SLOW_STEP else min(num_envs, cpus)
    if obstacle:
        raise UsageError(
            f"environments cannot run in subprocesses: {obstacle}. Use --env.processes 0."
        )
    return wanted


def _step_seconds(task: Task) -> float:
    """Of the simulator alone, without the checks around it."""
    seeds = Seeds(0, Purpose.PROBE)
    times: list[float] = []
    rng = seeds.generator()

    class Timed(gym.Wrapper[Any, Any, Any, Any]):
        def step(self, action: Any) -> Any:
            start, outcome = time.perf_counter(), self.env.step(action)
            times.append(time.perf_counter() - start)
            return outcome

    with closing(open_envs(replace(task, wrap=Timed), 1, seeds)) as envs:
        envs.reset()
        while len(times) < TIMED_STEPS and sum(times) < 1:
            envs.step(envs.spaces.actions.sample(rng, 1, envs.observations.get(MASK)))
    return sorted(times)[len(times) // 2]
