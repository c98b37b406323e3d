"""The protocol that every kind of simulator is adapted to.

An adapter is a file NAME_backend.py with two functions. `find(family, factory)` returns the `Task`,
with its `Capabilities`, or None to leave it to another adapter. `start` returns a `Backend`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from outrider.envs.calls import EnvCall
from outrider.envs.episodes import Episode
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays, Progress, State

if TYPE_CHECKING:  # a subprocess of environments need not have torch
    from torch import Tensor


@dataclass(frozen=True)
class Capabilities:
    """What planning needs to know about a simulator. The defaults are those of a Gymnasium `Env`.

    Attributes:
        size: The number of environments, if it is a vector that the user's code has made. Such a
            vector steps and resets its environments together, and is made only once for a run.
        device: Where its tensors are, or None if it gives arrays.
        has_env_objects: Whether each environment is a `gymnasium.Env` that Outrider makes, and so
            can wrap or put into a subprocess.
        has_attributes: Whether `Backend.call` can get and set attributes and call methods.
        can_make_second: Whether a second one can surely be made while the first is in use.
        can_restore: Whether it can be played in, and then put back as it was.
        can_truncate: Whether Outrider can end one environment's episode at a time limit.
        has_inactive_rows: Whether an environment may make no transition in a step.
    """

    size: int | None = None
    device: str | None = None
    has_env_objects: bool = True
    has_attributes: bool = True
    can_make_second: bool = True
    can_restore: bool = True
    can_truncate: bool = True
    has_inactive_rows: bool = False

    @property
    def is_vector(self) -> bool:
        return self.size is not None


@dataclass
class Step:
    """One step of a batch of environments, with a row for each. The caller owns its arrays."""

    observations: Arrays  # to act on next; after an episode's end, the next one's first
    rewards: Array
    terminated: Array  # the task ended, so there is nothing to bootstrap from
    done: Array  # terminated or truncated
    final_obs: Arrays  # the last observations of the rows that are done; empty if none is
    infos: list[dict[str, Any]]  # the last scalars of those rows, and each earlier key's KEY_sum
    signals: Arrays  # what is read at each step before any reset, such as lives or a cost
    active: Array | None = None  # the rows that made a transition, or None if all did
    without_final_obs: Array | None = None  # the rows that terminated in no valid observation


TURN = "turn"  # the key of a single game's `info` that has its `Turn`
SUCCESS_KEYS = ("is_success", "success")  # of an info
TERMINATED, TRUNCATED = 1, 2


class Turn(NamedTuple):
    """What one agent's decision meant for each agent of a game. In a `Step`, these are signals."""

    rewards: Array
    endings: Array  # TERMINATED, TRUNCATED, or 0 where the agent's episode did not end
    final_obs: Array  # of objects: a truncated agent's last observation if it is known, else None

    @classmethod
    def of(cls, *shape: int) -> "Turn":
        """Return one in which nothing has happened, for [agents] or [games, agents]."""
        return cls(np.zeros(shape), np.zeros(shape, np.int8), np.empty(shape, object))


class Backend(Protocol):
    """A batch of environments that reset themselves when their episodes end."""

    seeds: Seeds
    envs: list[gym.Env[Any, Any]]  # the single environments that it steps in this process, if any

    def reset(self) -> Arrays:
        """Start a new episode, on a new seed, in every environment."""

    def step(self, actions: Array, ids: Array | None = None) -> Step:
        """Step the environments, given one flat row of actions for each.

        With `ids`, which are sorted, only those environments are needed. A back end that can leave
        the others alone returns only the rows of `ids`, and any other returns every row.
        """

    def restart(self, seeds: Seeds, limit: int | None = None) -> None:
        """Play these seeds' episodes from the next `reset` on. `limit` needs `can_truncate`."""

    def call(self, request: EnvCall) -> list[Any]:
        """Get or set an attribute, or call a method, and return each environment's answer."""

    def state_dict(self) -> State:
        """Return the seeds, actions and other data that lead back to this moment."""

    def replay(self, state: State, report: Progress) -> Arrays | None:
        """Replay a state, and return the observations reached, or None if play went another way.

        The state's `calls` are made in either case, each at its step if possible.
        """

    def close(self) -> None: ...


class DeviceOutcomes(NamedTuple):
    """What T steps of N environments gave on a device, read into [T, N] arrays."""

    rewards: Array
    costs: Array
    terminated: Array
    done: Array
    has_final_obs: Array  # where an episode ended in a valid observation
    final_obs: "dict[str, Tensor]"  # those observations, still on the device
    episodes: list[Episode]


class DeviceSteps(Protocol):
    """Environments whose steps move nothing to or from the host. All their rows are active."""

    def advance(
        self, t: int, actions: "Tensor", number: int, into: "dict[str, Tensor]"
    ) -> "Tensor":
        """Take a rollout's step t, the run's `number`. Write the observations, and return done."""

    def settle(self, observations: "dict[str, Tensor]") -> DeviceOutcomes:
        """Read and check the rollout's steps, given the [T·N] observations that they wrote."""


class Block(NamedTuple):
    """Some environments, and the C function that writes their actions for the step in `time`."""

    ids: Array
    function: int  # its address, or 0 if the actions are there already
    argument: int
    time: Array


class BlockActing(Protocol):
    """An actor at work on one rollout, as compiled code."""

    @property
    def actions(self) -> Array:
        """[T, N, width], as the blocks write them."""

    def run(self, play: Callable[[Block], None]) -> None:
        """Call `play` with each block, on any threads."""


def why_not_replayed(state: State) -> str:
    """Return why the replay of this state of a back end failed."""
    if "why_not" in state:
        return str(state["why_not"])
    if "lengths" in state and state["lengths"] != [*map(len, state["actions"])]:
        return "an episode was too long to keep its actions for a replay"
    if "log" in state:
        return "the same seed and actions led the vector elsewhere, so its episodes start anew"
    first = state["carried"][0] if "carried" in state else None
    names = ", ".join(sorted(first["unsaved"])[:5]) if first else ""
    hint = f", perhaps through {names}, which cannot be saved" if names else ""
    return f"the environment does not replay: the same seeds and actions led elsewhere{hint}"


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    """Join batches, skipping empty dicts."""
    present = [batch for batch in batches if batch]
    names = present[0] if present else ()
    return {name: np.concatenate([batch[name] for batch in present]) for name in names}


def join_steps(steps: Sequence[Step]) -> Step:
    """Join the steps of several batches of environments, all of whose rows are active."""
    return Step(
        observations=concatenate([step.observations for step in steps]),
        rewards=np.concatenate([step.rewards for step in steps]),
        terminated=np.concatenate([step.terminated for step in steps]),
        done=np.concatenate([step.done for step in steps]),
        final_obs=concatenate([step.final_obs for step in steps]),
        infos=[info for step in steps for info in step.infos],
        signals=concatenate([step.signals for step in steps]),
    )


def take(batch: Arrays, rows: Array) -> Arrays:
    return {name: array[rows] for name, array in batch.items()}


def put(batch: Arrays, rows: Array | slice, values: Arrays) -> None:
    for name, array in values.items():
        batch[name][rows] = array
