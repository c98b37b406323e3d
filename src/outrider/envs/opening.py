"""From the name of an environment to its task, and to running copies of it."""

import importlib
import time
from contextlib import closing
from typing import Any

import gymnasium as gym

from outrider.envs.families import FAMILIES
from outrider.envs.families.base import Family
from outrider.envs.making import Factory, factory_of
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.errors import UsageError
from outrider.settings.learning import BACKENDS, EnvSettings
from outrider.spaces.fields import MASK
from outrider.system.child import obstacle_to_sending
from outrider.system.references import is_reference
from outrider.system.seeds import Purpose, Seeds

SLOW_STEP = 250e-6  # seconds; below this, talking to a subprocess costs more than it saves
TIMED_STEPS = 15


def find_task(settings: EnvSettings, factory: Factory | None = None) -> Task:
    """Look up `settings.id`, importing any code that it names."""
    if settings.id is None:
        raise UsageError("no environment was given. Try: outrider train MiniGrid-DoorKey-8x8-v0")
    if factory is None and is_reference(settings.id):
        factory = factory_of(settings.id)
    kind = next((kind for kind in FAMILIES if not factory and kind.has(settings.id)), Family)
    names = BACKENDS if settings.backend == "auto" else [settings.backend]
    tasks = (_backend(name).find(kind(settings), factory) for name in names)
    return next(task for task in tasks if isinstance(task, Task))


def on_gymnasium(task: Task) -> Task:
    """The same task as single environments, which can be filmed, recorded and handed to users."""
    if task.backend == "gymnasium":
        return task
    if type(task.family) is Family and task.family.id not in gym.registry:
        raise UsageError(
            f"only EnvPool has {task.family.id}. Videos, datasets and make_env need a task that"
            " Gymnasium has too."
        )
    return find_task(task.settings.model_copy(update={"backend": "gymnasium"}))


def open_envs(
    task: Task, num_envs: int, seeds: Seeds, threads: int = 1, processes: int = 0
) -> VectorEnv:
    """`threads` serve EnvPool, and `processes` Gymnasium."""
    backend = _backend(task.backend).start(task, num_envs, seeds, threads, processes)
    return VectorEnv(task, backend, num_envs)


def _backend(name: str) -> Any:
    return importlib.import_module(f"outrider.envs.{name}_backend")


def choose_processes(task: Task, num_envs: int, cpus: int) -> int:
    """How many subprocesses to use. A timing may decide, since results are the same either way."""
    wanted = task.settings.processes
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
    seeds = Seeds(0, Purpose.PROBE)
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
