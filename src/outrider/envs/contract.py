"""What every back end gives: real transitions only, with the reset in the same step.

A back end is a file NAME_backend.py with two functions: `find(family, factory)`, which gives the
`Task` or None if another back end should have it, and `start`, which gives a `Backend`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from outrider.envs.changes import Order
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays, Progress, State


@dataclass
class Step:
    """One transition of every environment. Its arrays belong to the caller."""

    observations: Arrays  # what each acts on next: a new episode's first where one ended
    rewards: Array
    terminated: Array  # the task ended, so nothing follows
    ended: Array  # terminated or cut short, and so reset
    finals: Arrays  # the true last observations of those that ended; empty if none did
    infos: list[dict[str, Any]]  # and the scalars of that step, with each earlier key's KEY_sum
    signals: Arrays  # the family's readings before any reset, such as lives


class Backend(Protocol):
    def reset(self) -> Arrays:
        """Start a new episode, on new seeds, in every environment."""

    def step(self, actions: Array, ids: Array | None = None) -> Step:
        """Take one flat row of actions for each environment, or for those with these rising ids."""

    def restart(self, seeds: Seeds, limit: int | None = None) -> None:
        """Gymnasium: from the next `reset`, play these seeds' episodes, and cut them at `limit`."""

    def ask(self, order: Order) -> list[Any]:
        """Get or set an attribute, or call a method. Gives an answer for each environment."""

    def state_dict(self) -> State:
        """Return the seeds, actions and carried data that lead back to this moment."""

    def replay(self, state: State, report: Progress) -> Arrays | None:
        """Play a state back. Gives the observations reached, or None if play went another way.

        Gymnasium's also carries out the state's `orders`, each at its step, whatever happens.
        """

    def close(self) -> None: ...


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    """Join batches; empty dicts are passed over."""
    present = [batch for batch in batches if batch]
    names = present[0] if present else ()
    return {name: np.concatenate([batch[name] for batch in present]) for name in names}


def join_steps(steps: Sequence[Step]) -> Step:
    """The steps of several sets of environments, as one."""
    return Step(
        concatenate([step.observations for step in steps]),
        np.concatenate([step.rewards for step in steps]),
        np.concatenate([step.terminated for step in steps]),
        np.concatenate([step.ended for step in steps]),
        concatenate([step.finals for step in steps]),
        [info for step in steps for info in step.infos],
        concatenate([step.signals for step in steps]),
    )


def take(batch: Arrays, rows: Array) -> Arrays:
    return {name: array[rows] for name, array in batch.items()}


def put(batch: Arrays, rows: Array, values: Arrays) -> None:
    for name, array in values.items():
        batch[name][rows] = array
