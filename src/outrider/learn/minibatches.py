"""Splitting experience into minibatches of sequences."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from torch import Tensor

from outrider.learn.advantages import Experience, standardize
from outrider.nets.actor_critic import Inputs
from outrider.rollout.storage import Rollout
from outrider.system.communicator import Synchronized
from outrider.types import Array

MAX_SHIFT = 4  # in pixels
B = TypeVar("B")
Slices: TypeAlias = Iterator[tuple[B, float]]
"""A minibatch, as parts that are each run at once, with each one's share of the whole."""


class Batch(NamedTuple):
    """B steps of a minibatch, as a `Loss` is given them.

    Attributes:
        inputs: The network's. `inputs.observations` has a tensor for each field. If `inputs.rows`
            is not None, those hold distinct observations, and `rows` [B] picks each step's.
        actions: [B, width]: each sample as it was drawn, with the discrete columns first.
        log_probs: [B]: of the actions, when they were drawn.
        advantages: [B]: summed over streams, and standardised as the settings say.
        values: [B, streams]: the critic's, when the advantages were estimated.
        returns: [B, streams]: the λ-returns.
        shifts: [B, 2]: each image's (down, right) for augmentation, or None without it.
    """

    inputs: Inputs
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    values: Tensor
    returns: Tensor
    shifts: Tensor | None


@dataclass
class Minibatches(Synchronized):
    """One epoch: every step once, in shuffled sequences of `length` steps."""

    size: int
    length: int
    slice_size: int
    rng: np.random.Generator
    standardize_advantages: bool = False
    augment: bool = False
    _whole: tuple[Experience, list[tuple[Batch, float]]] | None = None

    def __call__(self, experience: Experience) -> Iterator[Slices[Batch]]:
        if not self.is_whole(experience.rollout):
            return self._shuffled(experience)
        if self._whole is None or self._whole[0] is not experience:
            self._whole = experience, list(next(self._shuffled(experience)))
        return iter([iter(self._whole[1])])

    def is_whole(self, rollout: Rollout) -> bool:
        """Return whether one batch holds every step, and so is the same in each epoch."""
        return rollout.size <= min(self.size, self.slice_size) and not self.augment

    def advantages(self, experience: Experience, minibatches: list[Array]) -> Array:
        """Return the [T·N] advantages, standardised within each minibatch if that is set."""
        advantages = experience.advantages.flatten()
        if self.standardize_advantages:
            groups = standardize([advantages[steps] for steps in minibatches], self.comm)
            for steps, group in zip(minibatches, groups, strict=True):
                advantages[steps] = group
        return advantages

    def sequences(self, rollout: Rollout) -> Array:
        """Return the step numbers of every sequence, as [time, sequence], in a new random order."""
        num_steps, num_envs = rollout.shape
        numbers = np.arange(rollout.size).reshape(num_steps // self.length, self.length, num_envs)
        sequences = numbers.transpose(1, 0, 2).reshape(self.length, -1)
        return sequences.take(self.rng.permutation(sequences.shape[1]), axis=1)

    def _shuffled(self, experience: Experience) -> Iterator[Slices[Batch]]:
        rollout = experience.rollout
        minibatches = _split(self.sequences(rollout), self.size // self.length)
        advantages = self.advantages(experience, minibatches)
        slices = [self.slices(rollout, steps) for steps in minibatches]
        columns = self._columns(experience, advantages, [*chain(*slices)])
        for steps, parts in zip(minibatches, slices, strict=True):
            yield self._batches(rollout, parts, [next(columns) for _ in parts], steps.size)

    def slices(self, rollout: Rollout, steps: Array) -> list[Array]:
        return _split(steps, self.slice_size // self.length)

    def inputs(self, rollout: Rollout, steps: Array) -> Inputs:
        return rollout.inputs(steps)

    def _columns(
        self, experience: Experience, advantages: Array, parts: list[Array]
    ) -> Iterator[tuple[Tensor, ...]]:
        """Return each slice's fields of a `Batch`, gathered for the whole epoch at once."""
        rollout = experience.rollout
        order = np.concatenate([part.ravel() for part in parts])
        by_stream = experience.values, experience.returns
        targets = [advantages, *(values.reshape(rollout.size, -1) for values in by_stream)]
        index = rollout.to_device(order)
        columns = [column.flatten(0, 1)[index] for column in (rollout.actions, rollout.log_probs)]
        columns += [rollout.to_device(target[order].astype(np.float32)) for target in targets]
        sizes = [part.size for part in parts]
        return zip(*(column.split_with_sizes(sizes) for column in columns), strict=True)

    def _batches(
        self, rollout: Rollout, parts: list[Array], columns: list[tuple[Tensor, ...]], total: int
    ) -> Slices[Batch]:
        for steps, fields in zip(parts, columns, strict=True):
            shifts = rollout.to_device(self._draw_shifts(steps.size)) if self.augment else None
            yield Batch._make((self.inputs(rollout, steps), *fields, shifts)), steps.size / total

    def _draw_shifts(self, count: int) -> Array:
        return self.rng.integers(-MAX_SHIFT, MAX_SHIFT + 1, (count, 2))


class Steps(NamedTuple):
    """Some steps of a rollout, by number."""

    rollout: Rollout
    numbers: Array


@dataclass
class MinibatchShares:
    """One epoch for a bonus's own networks: a random share of each minibatch."""

    size: int
    share: float
    slice_size: int
    rng: np.random.Generator

    def __call__(self, experience: Experience) -> Iterator[Slices[Steps]]:
        rollout, has_next = experience.rollout, experience.rollout.has_next.ravel()
        for minibatch in _split(self.rng.permutation(rollout.size), self.size):
            steps = minibatch[has_next[minibatch]][: max(1, round(self.share * len(minibatch)))]
            if not len(steps):  # a gradient of 0, since every worker must take the same steps
                yield iter([(Steps(rollout, minibatch[:1]), 0.0)])
                continue
            parts = _split(steps, self.slice_size)
            yield iter([(Steps(rollout, part), len(part) / len(steps)) for part in parts])


def _split(steps: Array, width: int) -> list[Array]:
    """Split along the last axis. The last part may be narrower."""
    width = max(width, 1)
    return [steps[..., start : start + width] for start in range(0, steps.shape[-1], width)]
