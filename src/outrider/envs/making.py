"""Making one Gymnasium environment, from an id, a reference or a factory."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym

from outrider.envs import builtin  # noqa: F401 (registers its tasks)
from outrider.envs.families.base import Env, Family, envpool_ids
from outrider.envs.families.control import MuJoCo
from outrider.errors import UsageError, suggest
from outrider.settings.task import EnvSettings
from outrider.spaces.fields import MASK
from outrider.system.references import import_module, load_reference

Factory = Callable[..., Any]
OLD_API = (
    "the environment has the old Gym API. It should subclass gymnasium.Env, return (observation,"
    " info) from reset(seed=..., options=...), and five values from step. shimmy can convert it."
)


def factory_of(reference: str) -> Factory:
    module, name = import_module(reference), reference.rpartition(":")[2]
    is_id = re.search(r"[-/]", name) or (name in gym.registry and not hasattr(module, name))
    if not is_id:
        return load_reference(reference)
    if name not in gym.registry:
        raise UsageError(
            f"{reference}: that module registers no {name!r}.{suggest(name, gym.registry)}"
        )
    return registered(name)


def registered(env_id: str) -> Factory:
    """A factory that carries the registration with it, for a subprocess that lacks it."""
    return partial(gym.make, gym.spec(env_id), disable_env_checker=True)


def make(family: Family, factory: Factory | None) -> Env:
    settings = family.settings
    try:
        env = family.make() if factory is None else _call(factory, settings)
    except gym.error.UnregisteredEnv:
        if factory is not None:
            raise
        hint = suggest(family.id, _all_ids()) or " Name your own as module:Id or file.py:factory."
        raise UsageError(f"unknown environment {family.id!r}.{hint}") from None
    except TypeError as error:
        if re.search(r"unexpected keyword|required (positional|keyword-only)", str(error)) and (
            not settings.kwargs or any(repr(key) in str(error) for key in settings.kwargs)
        ):
            raise bad_kwargs(family, error) from None
        raise
    except gym.error.Error as error:
        hint = suggest(family.id, _all_ids()) if family.id not in gym.registry else ""
        raise UsageError(f"cannot make {family.id!r}: {error}{hint}") from None
    if not isinstance(env, gym.Env):
        found = f"{family.id} gave a {type(env).__name__}, not a gymnasium.Env"
        raise UsageError(f"{found}: {OLD_API}" if hasattr(env, "step") else f"{found}. Return one.")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise UsageError(f"{family.id} has no {name}. Set it to a gymnasium.spaces space.")
    limit = settings.max_episode_steps
    return gym.wrappers.TimeLimit(env, limit) if limit else env


def _call(factory: Factory, settings: EnvSettings) -> Any:
    env = factory(**settings.kwargs)
    if settings.max_episode_steps:
        for layer in time_limits(env):  # the setting replaces them, also upward
            layer._max_episode_steps = settings.max_episode_steps
    return env


def time_limits(env: Any) -> Iterator[gym.wrappers.TimeLimit[Any, Any]]:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            yield env
        env = env.env


def bad_kwargs(family: Family, error: Exception) -> UsageError:
    cause = str(error).splitlines()[0].partition(" was raised")[0]
    return UsageError(f"cannot make {family.id}: {cause}. Check --env-kwargs.")


def _all_ids() -> list[str]:
    for module in ("minigrid", "ale_py"):
        with suppress(ImportError):
            __import__(module)
    pooled = envpool_ids()
    games = [f"ALE/{name}" for name in pooled if name.endswith("-v5") and not MuJoCo.has(name)]
    return [*pooled, *games, *gym.registry, "CrafterReward-v1", "CrafterNoReward-v1"]


def mask_of(env: Env, observation: Any, info: dict[str, Any]) -> Any:
    """The action mask, from whichever of its three homes it is in; None if there is none."""
    if isinstance(observation, dict) and MASK in observation:
        return observation[MASK]
    if MASK in info:
        return info[MASK]
    masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return masks() if callable(masks) else masks
