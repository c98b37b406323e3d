"""A user's vectorised simulator. It is made once and stays alive, since a second may not start."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from outrider.envs.changes import Order
from outrider.envs.sb3 import FromSB3, is_sb3
from outrider.errors import UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.trees import refuse_sprawling
from outrider.types import State

FINAL_KEYS = ("final_obs", "final_observation")  # Gymnasium's; and ManiSkill's, as it was before
NO_FINAL = (
    "the simulator gives no final observation, so a truncated episode bootstraps from the last"
    " value seen. For exact returns, give it as info['final_obs']."
)


def is_vector(env: Any) -> bool:
    """Isaac Lab's are of the class `gymnasium.Env`, so the attributes decide."""
    if isinstance(env, gym.vector.VectorEnv) or is_sb3(env):
        return True
    if not isinstance(env, gym.Env):
        return hasattr(env, "num_envs")
    is_many = attribute(env, "is_vector_env") or attribute(env, "num_envs") not in (None, 1)
    return bool(is_many) and attribute(env, "single_action_space") is not None


def attribute(env: Any, name: str) -> Any:
    """Of the outermost wrapper that has it, or None."""
    return getattr(_owner(env, name), name, None)


def _owner(env: Any, name: str) -> Any:
    while not hasattr(env, name) and isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        env = env.env
    return env


def each_leaf(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of every array in some nesting of dicts and tuples."""
    if isinstance(value, Mapping):
        return {key: each_leaf(function, part) for key, part in value.items()}
    if isinstance(value, tuple) and not any(isinstance(part, str) for part in value):
        return tuple(each_leaf(function, part) for part in value)
    return function(value)


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")  # a subprocess of environments need not have torch


def final_of(info: State) -> Any:
    return next((info[key] for key in FINAL_KEYS if key in info), None)


class Simulator:
    """The vector and its conventions. A worker that is sent one makes a vector of its own.

    Attributes:
        mode: When it resets an environment whose episode has ended.
        device: Of its tensors, or None if it gives arrays.
        dtypes: Of the tensors of an observation, nested like it.
        can_reset_some: Whether `reset` obeys `options["reset_mask"]`.
    """

    _env: Any
    _closing: Callable[[], Any] | None

    def __init__(self, env: Any, again: Callable[[], Any], is_lent: bool, seed: int) -> None:
        self._again, self.is_lent = again, is_lent
        self.warn: Callable[[str], None] = lambda _: None
        self._hold(env)
        env = self.env
        self.size = int(attribute(env, "num_envs") or 0)
        self.observation_space = _single_space(env, "observation_space")
        self.action_space = _single_space(env, "action_space")
        _refuse_unusable(env, self.size)
        first, info = self.reset(seed=seed)
        self.device, self._seed = _device_of(first), seed
        self.dtypes = each_leaf(lambda e: str(e.dtype) if is_tensor(e) else None, first)
        declared = attribute(env, "autoreset_mode") or (attribute(env, "metadata") or {}).get(
            "autoreset_mode"
        )
        usual = AutoresetMode.SAME_STEP if self.device else AutoresetMode.NEXT_STEP
        self.mode, self.declares_mode = _mode(declared or usual), bool(declared)
        # Any other vector might take no notice of the mask, and reset every environment.
        is_gymnasiums = type(env) in (SyncVectorEnv, AsyncVectorEnv)
        self.can_reset_some = is_gymnasiums or self.mode is AutoresetMode.DISABLED
        self._each_has_masks = self._each_has("action_masks")
        has_choices = not isinstance(self.action_space, gym.spaces.Box)
        self.masked = has_choices and self.masks(first, info) is not None

    @property
    def env(self) -> Any:
        if self._env is None:
            self._hold(self._again())
            self.device = _device_of(self.reset(seed=self._seed)[0])  # a worker has its own GPU
        return self._env

    @property
    def idles(self) -> bool:
        """Whether an environment spends the step after an episode's end on its reset."""
        return self.mode is AutoresetMode.NEXT_STEP and not self.can_reset_some

    def reset(self, **arguments: Any) -> tuple[Any, State]:
        first = self.env.reset(**arguments)
        if not (isinstance(first, tuple) and len(first) == 2):
            raise UsageError("a vector's reset(seed=...) should return (observations, info).")
        return first[0], dict(first[1]) if isinstance(first[1], Mapping) else {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, State]:
        if len(outcome := self.env.step(actions)) != 5:
            raise UsageError(
                "a vector's step should return (observations, rewards, terminated, truncated,"
                f" info), but gave {len(outcome)} values."
            )
        observations, rewards, terminated, truncated, info = outcome
        if not isinstance(info, Mapping):  # a list, with a dict for each environment or for none
            info = {"final_info": info} if info is not None and len(info) == self.size else {}
        return observations, rewards, terminated, truncated, info

    def masks(self, observations: Any, info: State) -> Any:
        """The action masks, from whichever of their homes they are in; None if there are none."""
        for home in (observations, info):
            if isinstance(home, Mapping) and MASK in home:
                return home[MASK]
        if self._each_has_masks:
            return self._each("action_masks")
        masks = attribute(self.env, "action_masks")
        return masks() if callable(masks) else masks

    def ask(self, order: Order) -> list[Any]:
        """Of each environment, if they are objects that have the name. Or else of the vector."""
        kind, name, arguments, keywords = order
        if self._each_has(name):
            if kind == "call":
                return self._each(name, *arguments, **keywords or {})
            return self._each(f"{kind}_wrapper_attr", name, *arguments)
        if not hasattr(owner := _owner(getattr(self.env, "venv", self.env), name), name):
            raise UsageError(f"the vector has no attribute {name!r}. Set it in __init__.")
        found = getattr(owner, name)
        found = found(*arguments, **keywords or {}) if kind == "call" else found
        has_rows = getattr(found, "shape", ())[:1] == (self.size,)
        if kind != "set":
            return [*found] if has_rows else [found] * self.size
        if has_rows and isinstance(arguments[0], int | float):
            found[...] = arguments[0]
        else:
            setattr(owner, name, *arguments)
        return [None] * self.size

    def another(self) -> "Simulator":
        """A second one, which is made when it is first used."""
        twin = object.__new__(Simulator)
        vars(twin).update(vars(self), _env=None, _closing=None)
        return twin

    def close(self) -> None:
        """An instance that the user made stays open."""
        if self._closing:
            self._env = None
            self._closing()

    def __getstate__(self) -> State:
        return vars(self.another()) | {"warn": lambda _: None}

    def _each_has(self, name: str) -> bool:
        inner = getattr(self.env, "unwrapped", None)
        has_objects = isinstance(inner, SyncVectorEnv | AsyncVectorEnv | FromSB3)
        return has_objects and all(self._each("has_wrapper_attr", name))

    def _each(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        return list(self.env.unwrapped.call(method, *arguments, **keywords))

    def _hold(self, env: Any) -> None:
        self._env = FromSB3(env) if is_sb3(env) else env
        is_ours = hasattr(env, "close") and not self.is_lent
        self._closing = weakref.finalize(self, env.close) if is_ours else None


def _device_of(observations: Any) -> str | None:
    leaves: list[Any] = []
    each_leaf(leaves.append, observations)
    return next((str(each.device) for each in leaves if is_tensor(each)), None)


def _single_space(env: Any, name: str) -> gym.Space[Any]:
    if not isinstance(space := attribute(env, f"single_{name}"), gym.Space):
        raise UsageError(
            f"the vector has no single_{name}. Set it to the gymnasium.spaces space of one"
            " environment."
        )
    refuse_sprawling(space, name)
    return space


def _refuse_unusable(env: Any, size: int) -> None:
    if size < 1:
        raise UsageError("the vector has no num_envs. Set it to the number of its environments.")
    if not isinstance(env, gym.vector.VectorEnv) and any(
        kind.__module__.startswith("mani_skill.")
        for kind in type(getattr(env, "unwrapped", env)).__mro__
    ):
        raise UsageError(
            "a bare ManiSkill task never resets an episode that has ended. Wrap it in"
            " mani_skill.vector.wrappers.gymnasium.ManiSkillVectorEnv."
        )


def _mode(declared: Any) -> AutoresetMode:
    spelled = str(getattr(declared, "value", declared)).replace("_", "").lower()
    for mode in AutoresetMode:
        if mode.value.lower() == spelled:
            return mode
    raise UsageError(
        f"the vector's autoreset_mode is {declared!r}. Use a gymnasium.vector.AutoresetMode."
    )
