"""Starting a task's environments."""

import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym

from outrider.envs.compiled_vector import CompiledVectorEnv
from outrider.envs.finding import backend_module
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.envs.vectors import open_vector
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
    """Start a task's environments, now or `lazily` at their first use.

    EnvPool uses `threads`, and Gymnasium `processes`.
    """
    if task.simulator:
        return open_vector(task, task.simulator, seeds)
    start = partial(backend_module(task.backend).start, task, num_envs, seeds, threads, processes)
    can_fuse = task.backend == "compiled" and not task.agents
    envs = (CompiledVectorEnv if can_fuse else VectorEnv)(task, num_envs, start)
    return envs if lazily else envs.start()


def choose_processes(task: Task, num_envs: int, cpus: int) -> int:
    """Return how many subprocesses to use. A timing may decide, since no result depends on it."""
    wanted = task.settings.processes
    if task.size and wanted:
        raise UsageError(f"{task.settings.id} is stepped where it is made. Use --env.processes 0.")
    if task.size:
        return 0
    if task.sharing == "isolated":
        return num_envs
    if wanted == 0 or not task.capabilities.has_env_objects:
        return 0
    if wanted is None and min(num_envs, cpus) == 1:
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
    """Return the median time of the simulator's own step, without the checks around it."""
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
