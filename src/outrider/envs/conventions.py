"""Which library a vector comes from, and what that library means by the end of an episode."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np

from outrider.types import State

Outcome = tuple[Any, Any, Any, Any, State]  # observations, rewards, terminated, truncated, info
Stepper = Callable[[Any], Outcome]
ISAAC_LAB = {"isaaclab", "omni"}


def layers(env: Any) -> Iterator[Any]:
    """Yield the wrappers from the outside in, and then the vector within them."""
    seen: list[int] = []
    while hasattr(env, "step") and id(env) not in seen:
        yield env
        seen.append(id(env))
        held = getattr(env, "__dict__", {})
        named = (held[name] for name in ("env", "venv", "_env") if name in held)
        vectors = (v for v in held.values() if hasattr(type(v), "step") and hasattr(v, "num_envs"))
        env = next(chain(named, vectors), None)


def first_env(vector: Any) -> Any:
    """Return the first environment of a vector that steps them in this process, or else None."""
    envs = getattr([*layers(vector)][-1], "envs", None)
    return envs[0] if isinstance(envs, list) and envs else None


def attribute(env: Any, name: str) -> Any:
    """Return an attribute of the outermost wrapper that has it, or None."""
    return getattr(owner_of(env, name), name, None)


def owner_of(env: Any, name: str) -> Any:
    while not hasattr(env, name) and isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        env = env.env
    return env


def packages_of(env: Any) -> set[str]:
    """Return the packages that the classes of a vector and its wrappers come from."""
    kinds = [kind for layer in layers(env) for kind in type(layer).__mro__]
    return {kind.__module__.partition(".")[0] for kind in kinds}


def stepping_package(layer: Any) -> str:
    """Return the package whose code steps this layer. A subclass may have replaced it."""
    step = getattr(type(layer), "step_wait", None) if hasattr(layer, "env_method") else None
    step = step or getattr(type(layer), "step", None)
    return str(getattr(step, "__module__", "")).partition(".")[0]


def with_conventions(step: Stepper, env: Any) -> Stepper:
    """Return a `step` whose `terminated` is true exactly where no value is to be bootstrapped."""
    packages = packages_of(env)
    if "mani_skill" in packages or attribute(env, "ignore_terminations") is not None:
        modes = {getattr(layer, "reward_mode", None) for layer in layers(env)}
        return partial(_maniskill, step, not modes & {"sparse", "none"})
    configs = (getattr(layer, "cfg", None) for layer in layers(env))
    if any(getattr(config, "is_finite_horizon", False) for config in configs):
        return partial(_finite_horizon, step)
    if "gymnax" in packages and attribute(env, "env_state") is not None:
        return partial(_gymnax, step, env)
    return step


def _maniskill(step: Stepper, is_dense: bool, actions: Any) -> Outcome:
    """Bootstrap at a success where each step pays, or hovering near the goal would pay more."""
    observations, rewards, terminated, truncated, info = step(actions)
    if isinstance(final := info.get("final_info"), Mapping):  # the step's own, for every row
        info = {k: v for k, v in info.items() if not k.startswith("_")} | {**final}
    if is_dense and "success" in info:
        goes_on = terminated & (info["success"] != 0) & (rewards > 0)
        terminated, truncated = terminated & ~goes_on, truncated | goes_on
    return observations, rewards, terminated, truncated, info


def _finite_horizon(step: Stepper, actions: Any) -> Outcome:
    """Terminate at a time-out, which Isaac Lab's `cfg.is_finite_horizon` makes part of the task."""
    observations, rewards, terminated, truncated, info = step(actions)
    return observations, rewards, terminated | truncated, truncated, info


def _gymnax(step: Stepper, env: Any, actions: Any) -> Outcome:
    """Tell a time limit from a termination. Before version 1, gymnax sets both flags for either."""
    before = attribute(env, "env_state")
    observations, rewards, terminated, truncated, info = step(actions)
    if "truncated" not in info and isinstance(getattr(before, "time", None), type(terminated)):
        limit = attribute(env, "env_params").max_steps_in_episode
        terminated = np.asarray(terminated) & (np.asarray(before.time) + 1 < limit)
    return observations, rewards, terminated, truncated, info
