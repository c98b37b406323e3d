"""Making one Gymnasium environment, from an id, a reference or a factory."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym

from outrider.envs import builtin  # noqa: F401 (registers its tasks)
from outrider.envs.compiled.env import CompiledEnv
from outrider.envs.compiled.game import CompiledGame, is_compiled_game
from outrider.envs.families.base import Env, Family, envpool_ids
from outrider.envs.families.control import MuJoCo
from outrider.envs.families.layouts import BoundedReset
from outrider.envs.families.minigrid import is_minigrid
from outrider.envs.families.spelling import VERSION, newest, register_families
from outrider.envs.pettingzoo import adapt, is_game
from outrider.envs.reward_terms import WeightedReward
from outrider.errors import UsageError, suggest
from outrider.settings.task import EnvSettings
from outrider.spaces.fields import MASK
from outrider.spaces.trees import refuse_sprawling
from outrider.system.references import Instance, import_module, load_reference, refuse_unfit

Factory = Callable[..., Any]
OLD_API = (
    "the environment has the old Gym API. It should subclass gymnasium.Env, return (observation,"
    " info) from reset(seed=..., options=...), and five values from step. shimmy can convert it."
)


def names_an_id(reference: str) -> bool:
    """Import a reference's module, and return whether it is module:Id and not module:factory."""
    module, name = import_module(reference), reference.rpartition(":")[2]
    is_registered = not hasattr(module, name) and newest(name) in gym.registry
    return is_registered or bool(re.search(r"[-/]", name))


def factory_of(reference: str) -> Factory:
    if not names_an_id(reference):
        return load_reference(reference)
    if (name := reference.rpartition(":")[2]) not in gym.registry:
        raise UsageError(
            f"{reference}: that module registers no {name!r}.{similar(name, gym.registry)}"
        )
    return registered(name)


def registered(env_id: str) -> Factory:
    """Return a factory that carries the registration with it, for a subprocess that lacks it."""
    if is_only_a_vector(env_id):
        return partial(gym.make_vec, gym.spec(env_id))
    return partial(gym.make, gym.spec(env_id), disable_env_checker=True)


def is_only_a_vector(env_id: str) -> bool:
    return env_id in gym.registry and gym.spec(env_id).entry_point is None


@dataclass
class Sized:
    """A factory with the run's `num_envs`."""

    factory: Factory
    num_envs: int

    def __call__(self, **kwargs: Any) -> Any:
        return self.factory(num_envs=self.num_envs, **kwargs)


def takes_num_envs(factory: Factory, settings: EnvSettings) -> bool:
    """Return whether a factory has a parameter `num_envs` that the user has not filled."""
    if "num_envs" in {*settings.kwargs, *getattr(factory, "keywords", ())}:
        return False
    with suppress(TypeError, ValueError):  # a compiled function need have no signature
        return "num_envs" in inspect.signature(factory).parameters
    return False


class Lent(gym.Wrapper[Any, Any, Any, Any]):
    """Wraps an instance that the user made, so that Outrider never closes it."""

    def close(self) -> None:
        pass


def make(family: Family, factory: Factory | None) -> Env:
    return as_single(construct(family, factory), family, factory)


def construct(family: Family, factory: Factory | None) -> Any:
    """Return what the factory, or else the family, makes: one environment or a vector."""
    settings = family.settings
    if isinstance(factory, Instance) and settings.kwargs:
        raise UsageError("the environment is already made, so it takes no env_kwargs.")
    try:
        return family.make() if factory is None else _call(factory, settings)
    except gym.error.UnregisteredEnv:
        if factory is not None:
            raise
        raise _unknown(family.id) from None
    except ImportError as error:
        if family.id not in gym.registry:
            raise
        raise _broken(family.id, error) from None
    except UsageError:
        raise
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        is_signature = re.search(
            r"unexpected keyword|required (positional|keyword-only)", str(error)
        )
        is_named = not settings.kwargs or any(repr(key) in str(error) for key in settings.kwargs)
        if (is_signature and is_named) or (factory is None and settings.kwargs):
            raise bad_kwargs(family, error) from None
        raise
    except gym.error.Error as error:
        hint = similar(family.id, _all_ids()) if family.id not in gym.registry else ""
        raise UsageError(f"cannot make {family.id!r}: {error}{hint}") from None


def as_single(env: Any, family: Family, factory: Factory | None) -> Env:
    """Check that this is one Gymnasium environment, and add the wrappers and the time limit."""
    if is_game(env):
        return _as_game(env, family, is_lent=isinstance(factory, Instance))
    if not isinstance(env, gym.Env):
        found = f"{family.id} gave a {type(env).__name__}, not a gymnasium.Env"
        raise UsageError(f"{found}: {_what_it_is(env)}")
    _refuse_without_spaces(env, family.id)
    env, limit = BoundedReset(env) if is_minigrid(env) else env, family.settings.max_episode_steps
    env = Lent(env) if isinstance(factory, Instance) else env
    for reference, wrapper in zip(family.settings.wrappers, family.wrappers, strict=True):
        env = _wrap(env, wrapper, f"the wrapper {reference}")
    if weights := family.settings.reward_weights:
        env = WeightedReward(env, weights)
    env = gym.wrappers.TimeLimit(env, limit) if limit else env
    return CompiledGame(env, None) if is_compiled_game(env) else env


def _as_game(game: Any, family: Family, is_lent: bool) -> Env:
    for reference, wrapper in zip(family.settings.wrappers, family.wrappers, strict=True):
        if not is_game(game := wrapper(game)):
            raise UsageError(
                f"{family.id} has several agents, so {reference} must be PettingZoo's."
            )
    env = adapt(game, family.settings.max_episode_steps)
    return Lent(env) if is_lent else env


def _what_it_is(env: Any) -> str:
    """Return what kind of object this is in the place of a gymnasium.Env, and the remedy."""
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    names = set(dir(env))  # a property may raise before the first reset
    if "pettingzoo" in packages or names & {"possible_agents", "agent_iter"}:
        return (
            "it has several agents, but not PettingZoo's interface. Subclass its ParallelEnv or"
            " AECEnv, with the methods observation_space(agent) and action_space(agent)."
        )
    if "gymnax" in packages or {"step_env", "reset_env"} <= names or _is_gymnax_pair(env):
        return (
            "it is a gymnax environment. Return"
            " gymnax.wrappers.gym.GymnaxToVectorGymWrapper(env, num_envs, params) instead."
        )
    if "dm_env" in packages or {"observation_spec", "action_spec", "discount_spec"} <= names:
        return "it is a dm_env environment. Wrap it in shimmy.DmControlCompatibilityV0."
    if not {"reset", "step"} <= names:
        return "it is no environment, since it lacks reset or step. Return a gymnasium.Env."
    if "gym" in packages:
        return "it is an environment of the old Gym package. Subclass gymnasium.Env, or use shimmy."
    return (
        "subclass that, with an observation_space and an action_space. Return (observation, info)"
        " from reset(seed=..., options=...), and five values from step."
    )


def _is_gymnax_pair(made: Any) -> bool:
    """Return whether it is what gymnax.make gives: an environment and its parameters."""
    return isinstance(made, tuple) and len(made) == 2 and hasattr(made[0], "default_params")


def _refuse_without_spaces(env: Env, whose: str) -> None:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise UsageError(f"{whose} has no {name}. Set it to a gymnasium.spaces space.")
        refuse_sprawling(getattr(env, name), name)


def _wrap(env: Env, wrapper: Factory, name: str) -> Env:
    try:
        refuse_unfit(name, wrapper, "env")
        wrapped = wrapper(env)
        if not isinstance(wrapped, gym.Env):
            raise UsageError(f"{name} gave a {type(wrapped).__name__}. Name a gymnasium.Wrapper.")
        _refuse_without_spaces(wrapped, name)
    except BaseException:
        env.close()
        raise
    return wrapped


def _call(factory: Factory, settings: EnvSettings) -> Any:
    env = factory(**settings.kwargs)
    if settings.max_episode_steps:
        for layer in time_limits(env):  # the setting replaces them, also upward
            layer._max_episode_steps = settings.max_episode_steps
        if isinstance(env, gym.Env) and isinstance(env.unwrapped, CompiledEnv):
            env.unwrapped.max_episode_steps = settings.max_episode_steps
    return env


def time_limits(env: Any) -> Iterator[gym.wrappers.TimeLimit[Any, Any]]:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            yield env
        env = env.env


def bad_kwargs(family: Family, error: Exception) -> UsageError:
    cause = (str(error) or repr(error)).splitlines()[0].partition(" was raised")[0]
    return UsageError(f"cannot make {family.id}: {cause}. Check --env-kwargs.")


def similar(env_id: str, ids: Iterable[str]) -> str:
    """Return a hint that names a similar id, if there is one. Versions are not compared."""
    by_name = {VERSION.sub("", known): known for known in sorted(ids)}  # the newest versions
    name = VERSION.sub("", env_id)
    near = [by_name[known] for known in by_name if suggest(name, [known], cutoff=0.85)]
    return suggest(env_id, near)


def _unknown(env_id: str) -> UsageError:
    namespace, slash, _ = env_id.partition("/")
    module = namespace if slash and namespace.isidentifier() and namespace != "ALE" else "MODULE"
    return UsageError(
        f"unknown environment {env_id!r}.{similar(env_id, _all_ids())} If a package registers it,"
        f" install that and name its module too: {module}:{env_id}. Name your own as"
        " file.py:factory."
    )


def _broken(env_id: str, error: ImportError) -> UsageError:
    """Return the error for an id that Gymnasium lists, but cannot make with what is installed."""
    remedy = f"Use {newest(env_id)}" if MuJoCo.has(newest(env_id)) else "Install what it needs"
    remedy += ", or train with --backend envpool" if env_id in envpool_ids() else ""
    return UsageError(f"Gymnasium cannot make {env_id}: {str(error).rstrip('.')}. {remedy}.")


def _all_ids() -> list[str]:
    register_families()
    pooled = envpool_ids()
    games = [f"ALE/{name}" for name in pooled if name.endswith("-v5") and not MuJoCo.has(name)]
    return [*pooled, *games, *gym.registry, "CrafterReward-v1", "CrafterNoReward-v1"]


def mask_of(env: Env, observation: Any, info: dict[str, Any]) -> Any:
    """Return the action mask from the observation, the info or `action_masks`, or else None."""
    if isinstance(observation, dict) and MASK in observation:
        return observation[MASK]
    if MASK in info:
        return info[MASK]
    masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return masks() if callable(masks) else masks
