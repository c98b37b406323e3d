"""What one Gymnasium environment returns, as arrays and numbers."""

from typing import Any, NamedTuple

import numpy as np

from outrider.envs.families.base import Env
from outrider.envs.making import OLD_API, mask_of
from outrider.errors import UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.spaces import Spaces
from outrider.types import Arrays, State


class Transition(NamedTuple):
    observation: Arrays  # a batch of one
    reward: float
    terminated: bool
    ended: bool
    info: State


def read_step(spaces: Spaces, env: Env, outcome: Any) -> Transition:
    if len(outcome) != 5:
        raise UsageError(OLD_API)
    observation, given, terminated, truncated, info = outcome
    try:
        reward = float(given.item() if isinstance(given, np.ndarray) else given)
    except (TypeError, ValueError):
        raise UsageError(f"step gave the reward {given!r:.80}. Return one number.") from None
    if not isinstance(info, dict):
        raise UsageError(f"step gave the info {info!r:.80}. Return a dict, such as {{}}.")
    arrays, ended = read_observation(spaces, env, observation, info), bool(terminated or truncated)
    return Transition(arrays, reward, bool(terminated), ended, info)


def read_observation(spaces: Spaces, env: Env, observation: Any, info: State) -> Arrays:
    """A copy, made at once: an environment may reuse its buffer."""
    try:
        arrays = spaces.read_one(observation)
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"an observation does not fit {spaces.observation} ({error!r:.200}). Correct"
            " the space; `outrider check` tells more."
        ) from None
    if MASK in info and not spaces.masked and spaces.actions.sizes:
        raise UsageError(f"step gives an {MASK}, but reset does not. Give it in both.")
    if spaces.masked:
        mask = mask_of(env, observation, info)
        everything = np.ones(spaces.mask.shape)
        arrays[MASK] = spaces.read_masks(everything if mask is None else mask, 1)
    return arrays


def scalars_of(info: State) -> State:
    """The scalars of an `info`, and a table of achievements, as JSON values."""
    plain = {
        str(key): float(value) if isinstance(value, np.floating) else np.asarray(value).item()
        for key, value in info.items()
        if isinstance(value, int | float)
        or (
            isinstance(value, np.ndarray | np.generic)
            and value.size == 1
            and value.dtype.kind in "biuf"
        )
    }
    if isinstance(info.get("achievements"), dict):
        plain["achievements"] = scalars_of(info["achievements"])
    return plain
