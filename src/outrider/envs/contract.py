"""What every back end gives: real transitions only, with the reset in the same step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from outrider.core.types import Array, Arrays, State

Report: TypeAlias = Callable[[int, int], None]
"""Told how much of how much is done."""


@dataclass
class Step:
    """One transition of every environment. Its arrays belong to the caller."""

    observations: Arrays  # what each acts on next: a new episode's first where one ended
    rewards: Array
    terminated: Array  # the task ended, so nothing follows
    ended: Array  # terminated or cut short, and so reset
    finals: Arrays  # the true last observations of those that ended; empty if none did
    infos: list[dict[str, Any]]  # and what they reported on that step
    signals: Arrays  # the family's readings before any reset, such as lives


class Backend(Protocol):
    def reset(self) -> Arrays:
        """Start a new episode, on new seeds, in every environment."""

    def step(self, actions: Array) -> Step:
        """Take one flat row of actions for each environment."""

    def state_dict(self) -> State:
        """The seeds and actions that lead back to this moment."""

    def replay(self, state: State, report: Report) -> Arrays | None:
        """Play a state back. Gives the observations reached, or None if play went another way."""

    def close(self) -> None: ...


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    """Join batches; empty dicts are passed over."""
    present = [batch for batch in batches if batch]
    names = present[0] if present else ()
    return {name: np.concatenate([batch[name] for batch in present]) for name in names}


def take(batch: Arrays, rows: Array) -> Arrays:
    return {name: array[rows] for name, array in batch.items()}


def put(batch: Arrays, rows: Array, values: Arrays) -> None:
    for name, array in values.items():
        batch[name][rows] = array
