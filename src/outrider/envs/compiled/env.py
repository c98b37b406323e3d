"""`CompiledEnv`: a simulator's functions, and a Gymnasium environment that runs them as Python."""

import dis
import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.envs.compiled.lines import quote
from outrider.errors import UsageError
from outrider.spaces.actions import Actions
from outrider.spaces.fields import MASK
from outrider.system.references import refuse_unfit
from outrider.types import Array, State

FUNCTIONS = {
    "reset_state": ("state", "rng"),
    "step_state": ("state", "action", "rng"),
    "observe": ("state", "out"),
    "action_mask": ("state", "out"),
    "is_success": ("state",),
    "current_agent": ("state",),
    "share_reward": ("state", "out"),
}
FLAT_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
# Those that `gymnasium.make` adds. The compiled loop does the work of the last.
BYPASSED = gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, gym.wrappers.TimeLimit


class CompiledEnv(gym.Env[Any, Any]):
    """A simulator in plain Python functions, which Outrider compiles into its training loop.

    A subclass sets the two spaces and `state_size`, and defines the functions below for one
    environment. Each is a static method, or takes `self` to read parameters and tables. All that
    changes must be in `state`. An instance is also an ordinary `gymnasium.Env`, which runs the
    same functions as Python.

    Attributes:
        state_size: How many float64 numbers `state` has.
        max_episode_steps: The steps after which an episode is truncated, if any.
        state: The instance's own state, for `render`.
        reset_state: `(state, rng)` fills `state`, which is zeros. `rng` is a NumPy `Generator`.
        step_state: `(state, action, rng)` changes `state`, and returns `(reward, terminated)`.
            The action is an int for a `Discrete` space, and otherwise a 1-D array.
        observe: `(state, out)` fills `out`, which is zeros in the observation's shape.
        action_mask: Optional. `(state, out)` sets the illegal actions in `out` to False.
        is_success: Optional. `(state)` returns whether an episode that ends there has succeeded.
        possible_agents: For a game, the names of its agents. A step is then one agent's move, and
            `observe`, `action_mask` and the reward of `step_state` are for the agent that moves.
        current_agent: For a game, `(state)` returns the index of the agent whose turn it is.
        share_reward: For a game, `(state, out)` fills in what a move has paid each agent. `out`
            has the reward of the one that moved, and zeros for the others.
    """

    state_size: int
    max_episode_steps: int | None = None
    possible_agents: tuple[str, ...] = ()
    state: Array

    reset_state: Callable[..., None]
    step_state: Callable[..., tuple[float, bool]]
    observe: Callable[..., None]
    action_mask: Callable[..., None] = staticmethod(lambda state, out: None)
    is_success: Callable[..., bool] = staticmethod(lambda state: False)
    current_agent: Callable[..., int] = staticmethod(lambda state: 0)
    share_reward: Callable[..., None] = staticmethod(lambda state, out: None)

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        super().reset(seed=seed)
        if "_elapsed" not in vars(self):
            refuse_incomplete(self)
            self._mask_size = sum(Actions(self.action_space).sizes)
        self.state, self._elapsed = np.zeros(self.state_size), 0
        _fill(self.reset_state, self.state, self.state, self.np_random)
        return _observation(self), _mask(self)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, State]:
        if isinstance(self.action_space, spaces.Discrete):
            action = int(action)
        else:
            action = np.array(action, action_dtype(self.action_space)).ravel()
        reward, terminated = self.step_state(self.state, action, self.np_random)
        self._elapsed += 1
        truncated = self._elapsed == self.max_episode_steps
        info = {} if terminated else _mask(self)
        if (terminated or truncated) and defines(self, "is_success"):
            info["is_success"] = bool(self.is_success(self.state))
        return _observation(self), float(reward), bool(terminated), truncated, info

    def clone_state(self) -> tuple[Array, int]:
        """Return a copy of the episode's state, apart from the generator's."""
        return self.state.copy(), self._elapsed

    def restore_state(self, clone: tuple[Array, int]) -> None:
        """Go back to what `clone_state` returned."""
        self.state, self._elapsed = clone[0].copy(), clone[1]


def _observation(env: CompiledEnv) -> Any:
    space = env.observation_space
    out = np.zeros(space.shape or (1,), space.dtype)
    _fill(env.observe, out, env.state, out)
    return out[0] if isinstance(space, spaces.Discrete) else out.reshape(space.shape or ())


def _mask(env: CompiledEnv) -> State:
    if not defines(env, "action_mask"):
        return {}
    out = np.ones(env._mask_size, bool)
    _fill(env.action_mask, out, env.state, out)
    return {MASK: out}


def defines(env: CompiledEnv, name: str) -> bool:
    """Return whether an environment has its own version of one of the base class's methods."""
    own = getattr(env, name, None)
    return getattr(own, "__func__", own) is not getattr(CompiledEnv, name, None)


def action_dtype(space: gym.Space[Any]) -> type:
    """Return a 64-bit type, since Python and numba would promote a narrower one differently."""
    return np.float64 if np.dtype(space.dtype).kind == "f" else np.int64


def obstacle_to_compiling(env: gym.Env[Any, Any]) -> str | None:
    """Return what the compiled loop would leave out of this environment, if anything."""
    while isinstance(env, gym.Wrapper):
        if type(env) not in BYPASSED:
            return f"it is inside the wrapper {type(env).__name__}"
        env = env.env
    if not isinstance(env, CompiledEnv):
        return "it is not a subclass of outrider.CompiledEnv"
    own = [name for name in ("reset", "step", "action_masks") if defines(env, name)]
    return f"it has its own {own[0]}()" if own else None


def refuse_incomplete(env: CompiledEnv) -> None:
    """Raise if the class lacks a part, or has one of the wrong kind."""
    name = type(env).__name__
    for key in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, key, None), FLAT_SPACES):
            raise UsageError(
                f"{name}.{key} is {space!r:.80}. Give a Box, Discrete, MultiDiscrete or"
                " MultiBinary."
            )
    for key in ("state_size", "max_episode_steps")[: 1 + (env.max_episode_steps is not None)]:
        if not isinstance(count := getattr(env, key, None), int | np.integer) or count < 1:
            raise UsageError(f"{name}.{key} is {count!r}. Set it to a whole number above 0.")
    for key, parameters in FUNCTIONS.items():
        try:
            refuse_unfit(key, getattr(env, key), *parameters)
        except (AttributeError, UsageError):
            raise UsageError(
                f"{name} needs a function {key}({', '.join(parameters)}). Make it a @staticmethod,"
                " or put self before those."
            ) from None
        if len(parameters) > 1:
            _refuse_rebinding(getattr(env, key), position=int("out" in parameters))
    if bool(env.possible_agents) != defines(env, "current_agent"):
        raise UsageError(f"a game needs both possible_agents and current_agent. Give {name} both.")
    if defines(env, "action_mask") and isinstance(env.action_space, spaces.Box):
        raise UsageError(f"{name} has continuous actions, which take no mask. Remove action_mask.")


def _refuse_rebinding(function: Callable[..., Any], position: int) -> None:
    """Raise at `out = ...` or `state = ...`, which would leave the given array as it was."""
    if not (code := getattr(function, "__code__", None)):
        return
    name = [*inspect.signature(function).parameters][position]
    for before, now in pairwise(dis.get_instructions(code)):
        is_in_place = before.opname == "BINARY_OP" and before.argrepr.endswith("=")
        stores = now.opname.startswith("STORE_FAST") and now.argrepr.partition(",")[0] == name
        if stores and not is_in_place and now.positions:
            raise UsageError(
                f"{function.__qualname__} gives the name {name} to a new array, at"
                f" {quote(code.co_filename, now.positions.lineno or 0)}Write into the one that is"
                f" given, as in {name}[:] = ..., or use another name."
            )


def _fill(function: Callable[..., Any], target: Array, *arguments: Any) -> None:
    """Call a function that should write into `target`. A result of its own would be lost."""
    if (result := function(*arguments)) is not None and result is not target:
        array = "state" if target is arguments[0] else "out"
        raise UsageError(
            f"{function.__qualname__} returns a value, which is not used. Write it into the array"
            f" that is given: {array}[:] = ..."
        )
