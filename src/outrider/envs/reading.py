"""What one Gymnasium environment returns, as arrays and numbers."""

import math
import sys
import warnings
from collections.abc import Container, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from outrider.envs.batches import on_host
from outrider.envs.contract import SUCCESS_KEYS, TRUNCATED, Turn
from outrider.envs.episodes import COST, SUM
from outrider.envs.families.base import Env
from outrider.envs.making import OLD_API, mask_of
from outrider.errors import UsageError
from outrider.spaces.agents import AGENT
from outrider.spaces.fields import MASK
from outrider.spaces.reading import MisfitError
from outrider.spaces.spaces import Spaces
from outrider.types import Array, Arrays, State

# In a terminated state that could not be read, this key is true and the fields are zeros. Every
# final observation has it, so that they join into one batch. No field has this name.
UNREAD = ""
MAX_INFO, MAX_KEY = 1000, 200  # the entries of an `info` that are looked at; a key's characters
NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class Transition(NamedTuple):
    observation: Arrays  # a batch of one
    reward: float
    terminated: bool
    done: bool
    info: State

    def as_final(self) -> "Transition":
        """Return this transition as the last of its episode."""
        return self._replace(observation={UNREAD: np.zeros(1, bool)} | self.observation, done=True)


def read_step(spaces: Spaces, env: Env, outcome: Any) -> Transition:
    if len(outcome) != 5:
        raise UsageError(OLD_API)
    observation, given, terminated, truncated, info = outcome
    try:
        reward = float(given.item() if isinstance(given, np.ndarray) else given)
    except (TypeError, ValueError):
        raise UsageError(
            f"step gave the reward {given!r:.80}. Return one number, or weigh an array of terms"
            " with --reward-weights."
        ) from None
    if terminated and not isinstance(info, dict):
        info = {}
    if not isinstance(info, dict):
        raise UsageError(f"step gave the info {info!r:.80}. Return a dict, such as {{}}.")
    if done := bool(terminated or truncated):
        arrays = _read_final(spaces, env, observation, info, bool(terminated))
    else:
        arrays = _read(spaces, env, observation, info)
    return Transition(arrays, reward, bool(terminated), done, info)


def read_observation(spaces: Spaces, env: Env, observation: Any, info: State) -> Arrays:
    """Return an episode's first observation, and warn of keys that its space lacks."""
    arrays = _read(spaces, env, observation, info)
    if isinstance(observation, dict | tuple) and (warning := spaces.undeclared(observation)):
        warnings.warn(warning, stacklevel=1)
    return arrays


def read_turn(spaces: Spaces, turn: Turn) -> Turn:
    """Return a game's turn, with each truncated agent's last observation read and checked."""
    for agent, final in enumerate(turn.final_obs) if TRUNCATED in turn.endings else ():
        if final is None:
            continue
        assert spaces.agents
        where = f"in the last observation of the agent {spaces.agents.names[agent]!r}"
        try:
            turn.final_obs[agent] = arrays = spaces.read_one(final)
            for field in spaces.frames:
                if field.is_invalid(arrays[field.name]) is not None:
                    raise MisfitError(field.complaint(arrays[field.name][0]))
        except MisfitError as error:
            raise MisfitError(
                f"{where}, {error} A truncated agent needs it, for its value."
            ) from None
        if spaces.masked:
            arrays[MASK] = np.ones((1, *spaces.mask.shape), bool)
    return turn


def scalars_of(info: State) -> State:
    """Return the finite scalars of an `info`, and any table of achievements, as JSON values."""
    plain = _scalars(info)
    if isinstance(info.get("achievements"), dict):
        plain["achievements"] = _scalars(info["achievements"])
    return plain


def add_to_sums(sums: dict[Any, float], info: State) -> None:
    """Add the finite scalars of an `info` to those of its episode's earlier steps."""
    for key, value in islice(info.items(), MAX_INFO):
        if isinstance(value, NUMBERS):
            number = float(value) if type(value) is not int or value.bit_length() < 1024 else np.inf
        elif (item := _item(value)) is not None:
            number = float(item)
        else:
            continue
        if math.isfinite(number) and (key in sums or len(sums) < MAX_INFO):
            sums[key] = sums.get(key, 0.0) + number


def with_sums(last: State, earlier: Mapping[Any, float], signals: Container[str]) -> State:
    """Return the scalars of an episode's last step, and KEY_sum for the keys of earlier steps."""
    totals = {str(key)[:MAX_KEY]: total for key, total in earlier.items()}
    sums = {
        key: total + (last[key] if isinstance(last.get(key), int | float) else 0)
        for key, total in totals.items()
        if key not in SUCCESS_KEYS and key not in signals
    }

    def name(key: str) -> str:  # the user's own KEY_sum makes way for that of KEY
        return f"info_{key}" if key.endswith(SUM) and key.removesuffix(SUM) in sums else key

    named = {name(key): value for key, value in last.items()}
    return named | {name(key) + SUM: total for key, total in sums.items()}


def cost_of(info: State) -> float:
    """Return a step's cost, which is 0 if it reports none."""
    given = info.get(COST, 0.0)
    if (cost := given if isinstance(given, NUMBERS) else _item(given)) is None:
        raise UsageError(f'info["cost"] is {given!r:.80}. Give one number.')
    return float(cost)


def excess_of(info: State) -> str | None:
    """Return a warning if an `info` is too large to log."""
    if len(info) <= MAX_INFO:
        return None
    return f"info has over {MAX_INFO:,} entries, and the rest are not logged. Put yours first."


def _read(spaces: Spaces, env: Env, observation: Any, info: State) -> Arrays:
    """Return a copy of the observation, since an environment may reuse its buffer."""
    try:
        arrays = spaces.read_one(observation)
    except MisfitError as error:
        if spaces.agents:
            name = spaces.agents.names[observation[AGENT]]
            raise MisfitError(f"for the agent {name!r}, {error}") from None
        raise
    if MASK in info and not spaces.masked and spaces.actions.sizes:
        raise UsageError(f"step gives an {MASK}, but reset does not. Give it in both.")
    if spaces.masked:
        arrays[MASK] = _read_mask(spaces, env, observation, info)
    return arrays


def _read_final(
    spaces: Spaces, env: Env, observation: Any, info: State, terminated: bool
) -> Arrays:
    """Return a final observation. It needs no mask, and must be valid only if truncated."""
    try:
        arrays = spaces.read_one(observation) | {UNREAD: np.zeros(1, bool)}
    except MisfitError as error:
        if not terminated:
            raise MisfitError(
                f"{error} The last observation of a truncated episode is needed, for its value."
            ) from None
        arrays = {field.name: np.zeros((1, *field.shape), field.dtype) for field in spaces.frames}
        arrays[UNREAD] = np.ones(1, bool)
    if spaces.masked:
        arrays[MASK] = np.ones((1, *spaces.mask.shape), bool)
        with suppress(Exception):  # the user's action_masks() need not work in a finished game
            arrays[MASK] = _read_mask(spaces, env, observation, info)
    return arrays


def _read_mask(spaces: Spaces, env: Env, observation: Any, info: State) -> Array:
    return spaces.read_masks(mask_of(env, observation, info), 1)


def _scalars(table: State) -> State:
    if warning := excess_of(table):
        warnings.warn(warning, stacklevel=1)
    entries = [*islice(table.items(), MAX_INFO), *((k, table.get(k)) for k in SUCCESS_KEYS)]
    plain = {}
    for key, value in entries:
        value = _item(value) if hasattr(value, "shape") else value
        if isinstance(value, int | float) and abs(value) <= sys.float_info.max:  # and not NaN
            plain[str(key)[:MAX_KEY]] = np.asarray(value).item()
    return plain


def _item(value: Any) -> int | float | None:
    """Return the number in an array or a tensor that has just one."""
    if not isinstance(shape := getattr(value, "shape", None), tuple) or set(shape) - {1}:
        return None
    if (array := np.asarray(on_host(value))).dtype.kind not in "biuf":
        return None
    return float(array.item()) if array.dtype.kind == "f" else array.item()
