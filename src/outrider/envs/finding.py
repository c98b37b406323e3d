"""From the name of an environment to its task."""

import importlib
from typing import Any

import gymnasium as gym

from outrider.envs.families import FAMILIES
from outrider.envs.families.base import Family
from outrider.envs.making import Factory, factory_of
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.settings.task import BACKENDS, EnvSettings
from outrider.system.references import is_reference


def find_task(settings: EnvSettings, factory: Factory | None = None) -> Task:
    """Look up `settings.id`, importing any code that it names."""
    if settings.id is None:
        raise UsageError("no environment was given. Try: outrider train MiniGrid-DoorKey-8x8-v0")
    if factory is None and is_reference(settings.id):
        factory = factory_of(settings.id)
    kind = next((kind for kind in FAMILIES if not factory and kind.has(settings.id)), Family)
    names = BACKENDS if settings.backend == "auto" else [settings.backend]
    tasks = (backend_module(name).find(kind(settings), factory) for name in names)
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


def backend_module(name: str) -> Any:
    return importlib.import_module(f"outrider.envs.{name}_backend")
