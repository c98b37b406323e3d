"""A user's vectorised simulator. It is made once and stays alive, since a second may not start."""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from outrider.envs.batches import device_of, each_leaf, is_tensor
from outrider.envs.calls import EnvCall
from outrider.envs.contract import Capabilities
from outrider.envs.conventions import (
    ISAAC_LAB,
    Outcome,
    attribute,
    layers,
    owner_of,
    packages_of,
    stepping_package,
    with_conventions,
)
from outrider.envs.infos import as_table
from outrider.envs.reward_terms import weigh
from outrider.envs.sb3 import FromSB3, is_sb3
from outrider.errors import UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.trees import refuse_sprawling
from outrider.types import State

KEEP_THEIR_MODE = {"gymnasium", "envpool", "ale_py", "outrider", *ISAAC_LAB}
ALLOW_A_SECOND = {"gymnasium", "stable_baselines3", "envpool", "ale_py", "gymnax", "supersuit"}
DECLARE = 'metadata = {{"autoreset_mode": gymnasium.vector.AutoresetMode.{}}}'
NO_FINAL = (
    "the simulator gives no final observation, so a truncated episode bootstraps from the last"
    " value seen. For exact returns, give it as info['final_obs']."
)


def is_vector(env: Any) -> bool:
    """Return whether it is a vector. Isaac Lab's is a `gymnasium.Env`, so attributes decide."""
    if isinstance(env, gym.vector.VectorEnv) or is_sb3(env):
        return True
    if not isinstance(env, gym.Env):
        return hasattr(env, "num_envs")
    is_many = attribute(env, "is_vector_env") or attribute(env, "num_envs") not in (None, 1)
    return bool(is_many) and attribute(env, "single_action_space") is not None


class Simulator:
    """The vector and its conventions. A worker that is sent one makes a vector of its own.

    Attributes:
        mode: Its autoreset mode. Until `is_mode_settled`, this is SAME_STEP, under which every
            step is passed on as it comes.
        declared: The mode that it claims, if any.
        doubt: Why its mode could not be found out, with the remedy, or "".
        device: Of its tensors, or None if it gives arrays.
        dtypes: Of the tensors of an observation, nested like it.
    """

    _env: Any
    _step: Any
    _closing: Callable[[], Any] | None

    def __init__(self, env: Any, make: Callable[[], Any], is_instance: bool, seed: int) -> None:
        self._make, self.is_instance = make, is_instance
        self.warn: Callable[[str], None] = lambda _: None
        self.reward_weights: tuple[float, ...] = ()
        self._hold(env)
        env = self.env
        self.size = int(attribute(env, "num_envs") or 0)
        self.observation_space = _single_space(env, "observation_space")
        self.action_space = _single_space(env, "action_space")
        _refuse_unusable(env, self.size)
        first, info = self.reset(seed=seed)
        self.device, self._seed = device_of(first), seed
        self.dtypes = each_leaf(lambda leaf: str(leaf.dtype) if is_tensor(leaf) else None, first)
        self.declared, self.doubt = _declared_mode(env), ""
        is_known = (
            isinstance(env, FromSB3) or {*map(stepping_package, layers(env))} <= KEEP_THEIR_MODE
        )
        is_known |= self.declared is AutoresetMode.DISABLED  # it may raise if stepped after an end
        self.is_mode_settled = is_known and self.declared is not None
        self.mode = self.declared if self.declared and is_known else AutoresetMode.SAME_STEP
        self._is_gymnasiums = type(env) in (SyncVectorEnv, AsyncVectorEnv)
        self._envs_have_masks = self._envs_have("action_masks")
        is_discrete = not isinstance(self.action_space, gym.spaces.Box)
        self.masked = is_discrete and self.masks(first, info) is not None

    @property
    def env(self) -> Any:
        if self._env is None:
            self._hold(self._make())
            self.device = device_of(self.reset(seed=self._seed)[0])  # a worker has its own GPU
        return self._env

    @property
    def can_reset_some(self) -> bool:
        """Whether `reset` is known to obey `options["reset_mask"]`, and not to reset them all."""
        return self._is_gymnasiums or self.mode is AutoresetMode.DISABLED

    @property
    def is_restorable(self) -> bool:
        """Whether it is a torch simulator with a `state_dict` and a `load_state_dict`."""
        kind = type(self.env)
        save = getattr(kind, "state_dict", None) if hasattr(kind, "load_state_dict") else None
        # A module's own methods would leave out whatever is not a buffer.
        return bool(self.device and save and not save.__module__.startswith("torch."))

    @property
    def allows_a_second(self) -> bool:
        """Whether another can surely be made. A vector of one may hold a robot or a licence."""
        is_known = stepping_package(_innermost(self.env)) in ALLOW_A_SECOND
        return is_known and not self.is_instance and self.size > 1

    @property
    def has_inactive_rows(self) -> bool:
        """Whether an environment spends the step after an episode's end on its reset."""
        return self.mode is AutoresetMode.NEXT_STEP and not self.can_reset_some

    def capabilities(self) -> Capabilities:
        return Capabilities(
            size=self.size,
            device=self.device,
            has_env_objects=False,
            can_make_second=self.allows_a_second,
            can_restore=self.is_restorable,
            can_truncate=self.can_reset_some,
            has_inactive_rows=self.has_inactive_rows,
        )

    def reset(self, **arguments: Any) -> tuple[Any, State]:
        first = self.env.reset(**arguments)
        if not (isinstance(first, tuple) and len(first) == 2):
            raise UsageError("a vector's reset(seed=...) should return (observations, info).")
        return first[0], as_table(first[1], self.size)

    def step(self, actions: Any) -> Outcome:
        observations, rewards, terminated, truncated, info = self._step(actions)
        if self.reward_weights:
            rewards, terms = weigh(rewards, self.reward_weights, (self.size,))
            if isinstance(final := info.get("final_info"), Mapping):
                info = info | {"final_info": {**final, **terms}}
            info = info | terms
        return observations, rewards, terminated, truncated, info

    def masks(self, observations: Any, info: State) -> Any:
        """Return the action masks from the observations, `info` or the vector, or else None."""
        for home in (observations, info):
            if isinstance(home, Mapping) and MASK in home:
                return home[MASK]
        if self._envs_have_masks:
            return self._call_envs("action_masks")
        masks = attribute(self.env, "action_masks")
        return masks() if callable(masks) else masks

    def call(self, request: EnvCall) -> list[Any]:
        """Ask each environment, if they are objects that have the name, or else the vector."""
        kind, name, arguments, keywords = request
        if self._envs_have(name):
            if kind == "call":
                return self._call_envs(name, *arguments, **keywords or {})
            return self._call_envs(f"{kind}_wrapper_attr", name, *arguments)
        if not hasattr(owner := owner_of(getattr(self.env, "venv", self.env), name), name):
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

    def second(self) -> "Simulator":
        """Make another one from the factory."""
        made, twin = self._make(), self._unmade()
        if _object_ids(made) & _object_ids(self.env):
            raise UsageError("the factory returns the same environments each time")
        twin._hold(made)
        return twin

    def close(self) -> None:
        """Close the vector, unless it is an instance that the user made."""
        if self._closing:
            self._env = self._step = None
            self._closing()

    def __getstate__(self) -> State:
        return vars(self._unmade()) | {"warn": lambda _: None}

    def _unmade(self) -> "Simulator":
        twin = object.__new__(Simulator)
        vars(twin).update(vars(self), _env=None, _step=None, _closing=None)
        return twin

    def _envs_have(self, name: str) -> bool:
        inner = getattr(self.env, "unwrapped", None)
        has_objects = isinstance(inner, SyncVectorEnv | AsyncVectorEnv | FromSB3)
        return has_objects and all(self._call_envs("has_wrapper_attr", name))

    def _call_envs(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        return list(self.env.unwrapped.call(method, *arguments, **keywords))

    def _hold(self, env: Any) -> None:
        self._env = FromSB3(env) if is_sb3(env) else env
        self._step = with_conventions(partial(_step, self._env), self._env)
        is_ours = hasattr(env, "close") and not self.is_instance
        self._closing = weakref.finalize(self, env.close) if is_ours else None


def _step(env: Any, actions: Any) -> Outcome:
    if len(outcome := env.step(actions)) != 5:
        raise UsageError(
            "a vector's step should return (observations, rewards, terminated, truncated,"
            f" info), but gave {len(outcome)} values."
        )
    observations, rewards, terminated, truncated, info = outcome
    if not isinstance(info, dict):
        info = as_table(info, attribute(env, "num_envs"))
    return observations, rewards, terminated, truncated, info


def _innermost(env: Any) -> Any:
    env = env.venv if isinstance(env, FromSB3) else env
    return getattr(env, "unwrapped", env)


def _object_ids(env: Any) -> set[int]:
    """Return the ids of the vector within any wrappers, and of the environments that it holds."""
    inner = _innermost(env)
    held = getattr(inner, "envs", None)
    return {id(_innermost(part)) for part in [inner, *(held if isinstance(held, list) else ())]}


def _single_space(env: Any, name: str) -> gym.Space[Any]:
    own = name if "supersuit" in packages_of(env) and not isinstance(env, FromSB3) else None
    if not isinstance(space := attribute(env, own or f"single_{name}"), gym.Space):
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


def _declared_mode(env: Any) -> AutoresetMode | None:
    metadata = attribute(env, "metadata") or {}
    if metadata is gym.vector.VectorEnv.metadata:  # all subclasses share it, and ale-py writes it
        metadata = {}
    if not (declared := attribute(env, "autoreset_mode") or metadata.get("autoreset_mode")):
        return AutoresetMode.SAME_STEP if packages_of(env) & ISAAC_LAB else None
    spelled = str(getattr(declared, "value", declared)).replace("_", "").lower()
    for mode in AutoresetMode:
        if mode.value.lower() == spelled:
            return mode
    raise UsageError(
        f"the vector's autoreset_mode is {declared!r}. Use a gymnasium.vector.AutoresetMode."
    )
