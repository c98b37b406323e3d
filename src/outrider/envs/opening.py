"""Starting a task's environments on the back end that suits it."""

import time
from contextlib import closing

from outrider.core.child import obstacle_to_sending
from outrider.core.errors import UsageError
from outrider.core.fields import MASK
from outrider.core.seeds import Seeds, Use
from outrider.envs.contract import Backend
from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv

SLOW_STEP = 250e-6  # seconds; below this, talking to a subprocess costs more than it saves
TIMED_STEPS = 15


def open_envs(
    task: Task, num_envs: int, seeds: Seeds, threads: int = 1, processes: int = 0
) -> VectorEnv:
    """`threads` serve EnvPool, and `processes` Gymnasium."""
    backend: Backend
    if task.backend == "envpool":
        from outrider.envs.envpool_backend import EnvPoolBackend

        threads = min(threads, num_envs) if task.family.worth_threads else 1
        backend = EnvPoolBackend(task, num_envs, seeds, threads)
    elif processes:
        from outrider.envs.subprocess_backend import SubprocessBackend

        backend = SubprocessBackend(task, num_envs, seeds, processes)
    else:
        backend = GymnasiumBackend(task, range(num_envs), seeds)
    return VectorEnv(task, backend, num_envs)


def choose_processes(task: Task, num_envs: int, cpus: int) -> int:
    """How many subprocesses to use. A timing may decide, since results are the same either way."""
    wanted = task.settings.processes
    if task.backend == "envpool" or wanted == 0 or (wanted is None and min(num_envs, cpus) == 1):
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
    seeds = Seeds(0, Use.PROBE)
    times: list[float] = []
    rng = seeds.generator()
    with closing(open_envs(task, 1, seeds)) as envs:
        envs.reset()
        while len(times) < TIMED_STEPS and sum(times) < 1:
            actions = envs.spaces.actions.sample(rng, 1, envs.observations.get(MASK))
            start = time.perf_counter()
            envs.step(actions)
            times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]
