"""Making a Gymnasium environment once, to learn its spaces and its limits."""

import inspect
from contextlib import ExitStack, closing, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import cast

from gymnasium import spaces

from outrider.envs.compiled.env import CompiledEnv, obstacle_to_compiling
from outrider.envs.compiled.lines import naming_the_line
from outrider.envs.contract import Capabilities
from outrider.envs.families.base import Env, Family
from outrider.envs.families.minigrid import MISSION, MiniGrid, is_minigrid, is_mission
from outrider.envs.guard import watchdog_for
from outrider.envs.introspection.objects import users_layers
from outrider.envs.making import (
    OLD_API,
    Factory,
    as_single,
    construct,
    mask_of,
    time_limits,
)
from outrider.envs.pettingzoo import GameEnv
from outrider.envs.simulator import is_vector
from outrider.envs.task import Task
from outrider.envs.vectors import describe_vector
from outrider.errors import UsageError
from outrider.spaces.trees import Space
from outrider.system.generators import own_globals
from outrider.system.references import Instance
from outrider.system.seeds import Purpose, Seeds

COMPILED = Capabilities(has_env_objects=False, can_restore=False)


def describe(family: Family, factory: Factory | None) -> Task:
    """Return the task of what the factory, or else the family, makes."""
    with (
        own_globals(seed := Seeds(0, Purpose.PROBE).integer()),
        closing(watchdog_for(family.settings)) as watchdog,
        watchdog.starting(),
        ExitStack() as stack,
    ):
        if is_vector(made := construct(family, factory)):
            if family.wrappers:
                if hasattr(made, "close") and not isinstance(factory, Instance):
                    made.close()
                raise UsageError(
                    f"a wrapper takes one environment, but {family.id} is a vector. Wrap it in the"
                    " function that makes it."
                )
            task = describe_vector(made, family, factory, seed)
            return replace(task, observation_space=_with_text_missions(task.observation_space))
        env = stack.enter_context(closing(as_single(made, family, factory)))
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        if not any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters):
            raise UsageError(OLD_API)
        is_compiled = isinstance(getattr(made, "unwrapped", None), CompiledEnv)
        with naming_the_line(made) if is_compiled else nullcontext():
            first = env.reset(seed=seed)
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
            raise UsageError(OLD_API)
        if type(family) is Family and is_minigrid(env):
            family, wrappers = MiniGrid(family.settings), family.wrappers
            family.wrappers = wrappers
        has_discrete = not isinstance(env.action_space, spaces.Box)
        masked = has_discrete and mask_of(env, *first) is not None
        limit = min((layer._max_episode_steps for layer in time_limits(env)), default=None)
        observation = _with_text_missions(env.observation_space)
        is_users = isinstance(factory, Instance) or bool([*users_layers(env), *family.wrappers])
        action = env.action_space
        task = Task(family, factory, "gymnasium", observation, action, masked, limit, is_users)
        if isinstance(game := env.unwrapped, GameEnv):
            task = replace(task, agents=game.agents, is_users=True)
        return _as_compiled(task, made) if is_compiled else task


def _as_compiled(task: Task, made: Env) -> Task:
    """Return the task of a `CompiledEnv`, on its own back end unless that would skip some code."""
    limits = task.registered_limit, cast(CompiledEnv, made.unwrapped).max_episode_steps
    task = replace(task, registered_limit=min(filter(None, limits), default=None))
    if obstacle := "it has a --wrapper" if task.family.wrappers else obstacle_to_compiling(made):
        return replace(task, why_not_compiled=obstacle)
    if isinstance(task.factory, Instance):  # it holds only parameters, so copies are as good
        task = replace(task, factory=partial(deepcopy, made))
    if task.settings.backend == "gymnasium":
        return task
    # Its environments can share nothing, and the rest of what is probed for cannot compile.
    return replace(task, backend="compiled", is_users=False, capabilities=COMPILED)


def _with_text_missions(space: Space) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_text_missions(part)) for key, part in space.items()])
    return MISSION if is_mission(space) else space
