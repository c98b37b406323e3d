"""From the name of an environment to its family, back end and spaces."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.config import code
from outrider.config.settings import EnvSettings
from outrider.core.errors import UsageError, suggest
from outrider.core.fields import MASK
from outrider.core.seeds import Seeds, Use
from outrider.core.spaces import Spaces
from outrider.core.trees import Space
from outrider.envs import builtin  # noqa: F401 (registers its tasks)
from outrider.envs.families import FAMILIES
from outrider.envs.families.base import Env, Family, envpool, envpool_ids
from outrider.envs.families.control import MuJoCo
from outrider.envs.families.minigrid import MISSION, MiniGrid, is_minigrid, is_mission

Factory = Callable[..., Any]
OLD_API = (
    "the environment has the old Gym API. It should subclass gymnasium.Env, return (observation,"
    " info) from reset(seed=..., options=...), and five values from step. shimmy can convert it."
)


@dataclass(frozen=True)
class Task:
    """Everything needed to make copies of one environment, here or in a subprocess."""

    family: Family
    factory: Factory | None  # the user's own, if the id is not a registered one
    backend: str
    observation_space: Space  # of one frame, if frames are stacked
    action_space: Space
    masked: bool = False
    registered_limit: int | None = None
    wrap: Callable[[Env], Env] | None = None  # put around each one, to film or record it

    @property
    def settings(self) -> EnvSettings:
        return self.family.settings

    @property
    def limit(self) -> int | None:
        """The steps after which an episode is cut, apart from any limit in the simulator."""
        return self.settings.max_episode_steps or self.registered_limit

    def with_settings(self, settings: EnvSettings) -> Self:
        """The same task under settings that leave its id, arguments and back end alone."""
        return replace(self, family=type(self.family)(settings))

    def spaces(self) -> Spaces:
        observation, stack = self.observation_space, self.family.frame_stack
        if stack > 1:
            observation = gym.vector.utils.batch_space(observation, stack)
        layout = self.settings.image_layout
        layout = self.family.layout if layout == "auto" else layout
        keys = self.settings.observation_keys
        return Spaces(observation, self.action_space, layout, stack, keys, self.masked)

    def make(self) -> Env:
        env = _make(self.family, self.factory)
        return self.wrap(env) if self.wrap else env


def find_task(settings: EnvSettings, factory: Factory | None = None) -> Task:
    """Look up `settings.id`, importing any code that it names."""
    env_id = settings.id
    if env_id is None:
        raise UsageError("no environment was given. Try: outrider train MiniGrid-DoorKey-8x8-v0")
    if factory is None and code.is_reference(env_id):
        factory = _factory_of(env_id)
    kind = next((kind for kind in FAMILIES if not factory and kind.has(env_id)), Family)
    family = kind(settings)
    if factory is None and _use_envpool(family):
        return _envpool_task(family)
    if factory is not None and settings.backend == "envpool":
        raise UsageError(f"EnvPool cannot run {env_id}. Use --backend gymnasium.")
    if factory is None and kind is Family and env_id in gym.registry:
        factory = _registered(env_id)
    return _gymnasium_task(family, factory)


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


def mask_of(env: Env, observation: Any, info: dict[str, Any]) -> Any:
    """The action mask, from whichever of its three homes it is in; None if there is none."""
    if isinstance(observation, dict) and MASK in observation:
        return observation[MASK]
    if MASK in info:
        return info[MASK]
    masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return masks() if callable(masks) else masks


def _factory_of(reference: str) -> Factory:
    module, name = code.import_module(reference), reference.rpartition(":")[2]
    is_id = re.search(r"[-/]", name) or (name in gym.registry and not hasattr(module, name))
    if not is_id:
        return code.load(reference)
    if name not in gym.registry:
        raise UsageError(
            f"{reference}: that module registers no {name!r}.{suggest(name, gym.registry)}"
        )
    return _registered(name)


def _registered(env_id: str) -> Factory:
    """A factory that carries the registration with it, for a subprocess that lacks it."""
    return partial(gym.make, gym.spec(env_id), disable_env_checker=True)


def _use_envpool(family: Family) -> bool:
    settings = family.settings
    if settings.backend == "gymnasium":
        if type(family) is Family and family.id not in gym.registry and family.id in envpool_ids():
            raise UsageError(f"Gymnasium has no {family.id!r}. Use --backend envpool.")
        return False
    if settings.backend == "auto":
        portable = set(settings.kwargs) <= set(family.portable_kwargs) and not settings.processes
        known_to_gymnasium = type(family) is not Family or family.id in gym.registry
        if known_to_gymnasium and not (family.same_on_envpool and portable):
            return False
    available = family.pool_task()[0] in envpool_ids()
    if settings.backend == "envpool" and not available:
        if envpool() is None:
            raise UsageError("EnvPool is not installed. Use --backend gymnasium.")
        hint = suggest(family.id, envpool_ids())
        raise UsageError(f"EnvPool has no {family.id!r}.{hint} Or try --backend gymnasium.")
    return available


def _envpool_task(family: Family) -> Task:
    pool, (pool_id, options) = envpool(), family.pool_task()
    assert pool
    try:
        spec = pool.make_spec(pool_id, **options)
    except (TypeError, ValueError, AssertionError) as error:
        raise _bad_kwargs(family, error) from None
    except ImportError as error:
        raise UsageError(f"cannot make {family.id}: {error}") from None
    if spec.config.max_num_players != 1:
        raise UsageError(f"{family.id} has several players. Choose a task with one.")
    with warnings.catch_warnings(action="ignore"):  # about the precision of its own bounds
        observation, action = spec.gymnasium_observation_space, spec.gymnasium_action_space
    if isinstance(action, spaces.Box) and action.dtype == np.float64:  # float32 in Gymnasium
        action = spaces.Box(action.low.astype(np.float32), action.high.astype(np.float32))
    observation, action = family.pool_spaces(observation, action)
    limit = None if family.ends_itself else spec.config.max_episode_steps // family.action_repeat
    return Task(family, None, "envpool", observation, action, registered_limit=limit)


def _gymnasium_task(family: Family, factory: Factory | None) -> Task:
    with closing(_make(family, factory)) as env:
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        if not any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            raise UsageError(OLD_API)
        first = env.reset(seed=Seeds(0, Use.PROBE).integer())
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
            raise UsageError(OLD_API)
        if type(family) is Family and is_minigrid(env):
            family = MiniGrid(family.settings)
        has_choices = not isinstance(env.action_space, spaces.Box)
        masked = has_choices and mask_of(env, *first) is not None
        limit = min((each._max_episode_steps for each in _time_limits(env)), default=None)
        observation = _with_text_missions(env.observation_space)
        return Task(family, factory, "gymnasium", observation, env.action_space, masked, limit)


def _make(family: Family, factory: Factory | None) -> Env:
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
            raise _bad_kwargs(family, error) from None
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
        for layer in _time_limits(env):  # the setting replaces them, also upward
            layer._max_episode_steps = settings.max_episode_steps
    return env


def _time_limits(env: Any) -> Iterator[gym.wrappers.TimeLimit[Any, Any]]:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            yield env
        env = env.env


def _bad_kwargs(family: Family, error: Exception) -> UsageError:
    cause = str(error).splitlines()[0].partition(" was raised")[0]
    return UsageError(f"cannot make {family.id}: {cause}. Check --env-kwargs.")


def _all_ids() -> list[str]:
    for module in ("minigrid", "ale_py"):
        with suppress(ImportError):
            __import__(module)
    pooled = envpool_ids()
    games = [f"ALE/{name}" for name in pooled if name.endswith("-v5") and not MuJoCo.has(name)]
    return [*pooled, *games, *gym.registry, "CrafterReward-v1", "CrafterNoReward-v1"]


def _with_text_missions(space: Space) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_text_missions(part)) for key, part in space.items()])
    return MISSION if is_mission(space) else space
