"""Cutting experience into minibatches of sequences."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from torch import Tensor

from outrider.core.team import Member
from outrider.core.types import Array
from outrider.learn.advantages import Experience, standardize
from outrider.learn.augmentation import draw_shifts
from outrider.nets.actor_critic import Inputs
from outrider.rollout.record import Rollout

B = TypeVar("B")
Slices: TypeAlias = Iterator[tuple[B, float]]
"""A minibatch, as parts that are each run at once, with each one's share of the whole."""


class Batch(NamedTuple):
    """What a loss sees. All but `inputs` have one row a step."""

    inputs: Inputs
    actions: Tensor
    log_probs: Tensor  # of the actions, when they were drawn
    advantages: Tensor
    values: Tensor  # [steps, streams], as the advantages were estimated
    returns: Tensor  # [steps, streams]
    shifts: Tensor | None  # [steps, 2], for augmentation


@dataclass
class Minibatches(Member):
    """One epoch: every step once, in shuffled sequences of `length` steps."""

    size: int
    length: int
    slice_size: int
    rng: np.random.Generator
    standardize_advantages: bool = False
    distinct: bool = False  # give each distinct observation of a slice once
    augment: bool = False
    _whole: tuple[Experience, list[tuple[Batch, float]]] | None = None

    def __call__(self, experience: Experience) -> Iterator[Slices[Batch]]:
        if experience.rollout.size > min(self.size, self.slice_size) or self.augment:
            return self._shuffled(experience)
        # A batch that holds every step is the same in each epoch.
        if self._whole is None or self._whole[0] is not experience:
            self._whole = experience, list(next(self._shuffled(experience)))
        return iter([iter(self._whole[1])])

    def _shuffled(self, experience: Experience) -> Iterator[Slices[Batch]]:
        rollout = experience.rollout
        num_steps, num_envs = rollout.shape
        numbers = np.arange(rollout.size).reshape(num_steps // self.length, self.length, num_envs)
        sequences = numbers.transpose(1, 0, 2).reshape(self.length, -1)
        sequences = sequences[:, self.rng.permutation(sequences.shape[1])]
        minibatches = _split(sequences, self.size // self.length)
        advantages = experience.advantages.flatten()
        if self.standardize_advantages:
            groups = standardize([advantages[steps] for steps in minibatches], self.team)
            for steps, group in zip(minibatches, groups, strict=True):
                advantages[steps] = group

        slices = [self._slice(rollout, steps) for steps in minibatches]
        columns = self._columns(
            experience, advantages, [part for parts in slices for part in parts]
        )
        for steps, parts in zip(minibatches, slices, strict=True):
            yield self._batches(rollout, parts, [next(columns) for _ in parts], steps.size)

    def _slice(self, rollout: Rollout, steps: Array) -> list[Array]:
        if self.distinct and steps.size > self.slice_size:  # bring equal observations together
            steps = steps[:, np.argsort(rollout.observation_ids[steps[0]], kind="stable")]
        return _split(steps, self.slice_size // self.length)

    def _columns(
        self, experience: Experience, advantages: Array, parts: list[Array]
    ) -> Iterator[tuple[Tensor, ...]]:
        """Each part's fields of a Batch. They are gathered for the whole epoch at once."""
        rollout = experience.rollout
        order = np.concatenate([part.ravel() for part in parts])
        targets = [
            advantages,
            *(x.reshape(rollout.size, -1) for x in (experience.values, experience.returns)),
        ]
        index = rollout.to_device(order)
        columns = [each.flatten(0, 1)[index] for each in (rollout.actions, rollout.log_probs)]
        columns += [rollout.to_device(each[order].astype(np.float32)) for each in targets]
        sizes = [part.size for part in parts]
        return zip(*(column.split_with_sizes(sizes) for column in columns), strict=True)

    def _batches(
        self, rollout: Rollout, parts: list[Array], columns: list[tuple[Tensor, ...]], total: int
    ) -> Slices[Batch]:
        for steps, (actions, log_probs, advantages, values, returns) in zip(
            parts, columns, strict=True
        ):
            shifts = rollout.to_device(draw_shifts(self.rng, steps.size)) if self.augment else None
            inputs = rollout.inputs(steps, self.distinct)
            batch = Batch(inputs, actions, log_probs, advantages, values, returns, shifts)
            yield batch, steps.size / total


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
        rollout = experience.rollout
        for minibatch in _split(self.rng.permutation(rollout.size), self.size):
            steps = minibatch[: max(1, round(self.share * len(minibatch)))]
            parts = _split(steps, self.slice_size)
            yield iter([(Steps(rollout, part), len(part) / len(steps)) for part in parts])


def _split(steps: Array, width: int) -> list[Array]:
    """Along the last axis. The last part may be narrower."""
    width = max(width, 1)
    return [steps[..., start : start + width] for start in range(0, steps.shape[-1], width)]
