"""From the name of an environment to its task."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from outrider.envs.contract import Capabilities
from outrider.envs.families import FAMILIES
from outrider.envs.families.base import Family
from outrider.envs.families.spelling import is_home, plain_id
from outrider.envs.making import (
    Factory,
    Sized,
    factory_of,
    is_only_a_vector,
    names_an_id,
    registered,
    takes_num_envs,
)
from outrider.envs.task import Task
from outrider.envs.vectors import notices_of_vector
from outrider.errors import UsageError
from outrider.settings.task import BACKENDS, EnvSettings
from outrider.system.references import is_reference


def find_task(
    settings: EnvSettings,
    factory: Factory | None = None,
    num_envs: Callable[[Family], int] = lambda _: 1,
    wrappers: Sequence[Factory] = (),
) -> Task:
    """Look up `settings.id`, importing any code that it names. A vector lives until `close`."""
    if settings.id is None:
        raise UsageError("no environment was given. Try: outrider train MiniGrid-DoorKey-8x8-v0")
    family, factory = (Family(settings), factory) if factory else family_of(settings)
    if factory is None and is_only_a_vector(family.id):
        factory = registered(family.id)
    if factory and takes_num_envs(factory, settings):
        factory = Sized(factory, num_envs=num_envs(family))
    family.wrappers = wrappers
    names = BACKENDS if settings.backend == "auto" else [settings.backend]
    for name in names:
        if isinstance(task := backend_module(name).find(family, factory), Task):
            return task
    raise UsageError(f"the back end {settings.backend} has no {family.id}. Use --backend auto.")


def family_of(settings: EnvSettings) -> tuple[Family, Factory | None]:
    """Return an id's family, and the user's factory if Outrider does not make that id itself."""
    spelled, spec = settings.id or "", None
    if is_reference(spelled) and not names_an_id(spelled):
        return Family(settings), factory_of(spelled)
    env_id, module = plain_id(settings), spelled.rpartition(":")[0]
    kind = next((kind for kind in FAMILIES if kind.has(env_id)), Family)
    if module and not is_home(module):
        if (spec := gym.registry.get(env_id)) is None:
            return Family(settings), factory_of(spelled)
        if kind is Family or not is_home(spec.entry_point):
            return Family(settings), registered(env_id)
    return kind(settings, env_id, spec), None


def notices_of_id(task: Task) -> Iterator[str]:
    """Yield notices about how the id and its keywords were read."""
    family, spelled = task.family, task.settings.id or ""
    if family.id not in (spelled, spelled.rpartition(":")[2]):
        yield f"{spelled} is read as {family.id}."
    yield from family.notices()
    yield from notices_of_vector(task)
    if task.why_not_compiled:
        yield f"{family.id} runs as Python and is not compiled, since {task.why_not_compiled}."
    if task.backend != "envpool":
        return
    if family.pool_flaw:
        yield (
            f"EnvPool's {family.id} is not Gymnasium's: {family.pool_flaw}. For that one, start a"
            " run with --backend gymnasium."
        )
    elif family.is_unknown_to_gymnasium:
        yield (
            f"Gymnasium has no {family.id}, so this is EnvPool's own. For a package's version, name"
            f" its module too: MODULE:{family.id}."
        )
    for key in sorted(task.settings.kwargs.keys() & {"num_envs", "num_threads", "seed"}):
        yield f"{key} in --env-kwargs has no effect: the run's own setting replaces it."


def on_gymnasium(task: Task) -> Task:
    """Return the same task on Gymnasium, whose environments can be recorded or given to users."""
    if task.capabilities.is_vector:
        raise UsageError(
            f"{task.settings.id} is a vector, but videos, datasets and make_env need a single"
            " environment. Give one with the same spaces, as --env."
        )
    if task.backend == "gymnasium":
        return task
    if task.backend == "compiled":
        return replace(task, backend="gymnasium", capabilities=Capabilities())
    if task.family.is_unknown_to_gymnasium:
        raise UsageError(
            f"only EnvPool has {task.family.id}. Videos, datasets, scouting and make_env need a"
            " task that Gymnasium has too."
        )
    found = find_task(task.settings.model_copy(update={"backend": "gymnasium"}))
    return found.read_as(task.spaces())


def backend_module(name: str) -> Any:
    return importlib.import_module(f"outrider.envs.{name}_backend")
