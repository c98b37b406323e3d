"""Means and variances, in float64 on the host."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from torch import nn

from outrider.state import Stateful
from outrider.system.communicator import SINGLE_PROCESS, Communicator, Synchronized
from outrider.types import Array, State


class Moments(NamedTuple):
    size: float  # how many samples
    mean: Array
    variance: Array

    @classmethod
    def of(cls, samples: Array) -> Self:
        """Return the moments of samples that lie along the first axis."""
        mean = samples.mean(axis=0, dtype=np.float64)
        return cls(len(samples), mean, np.square(samples - mean).mean(axis=0))


def pooled(parts: Iterable[Moments]) -> Moments:
    """Return the moments of several sets of samples together, by Chan et al.'s (1979) formula."""

    def pair(one: Moments, other: Moments) -> Moments:
        share, shift = other.size / (one.size + other.size), other.mean - one.mean
        within = (1 - share) * one.variance + share * other.variance
        between = share * (1 - share) * shift**2
        return Moments(one.size + other.size, one.mean + share * shift, within + between)

    return reduce(pair, parts)


class RunningMoments(Stateful):
    """Moments of all samples so far. With `decay` below 1, each update discounts the past."""

    saved = ("count", "mean", "variance")

    def __init__(self, shape: tuple[int, ...] = (), decay: float = 1.0) -> None:
        self.decay = decay
        self.count: Array = np.zeros(())
        self.mean: Array = np.zeros(shape)
        self.variance: Array = np.ones(shape)

    @property
    def std(self) -> Array:
        return np.sqrt(self.variance)

    def update(self, new: Moments, comm: Communicator = SINGLE_PROCESS) -> None:
        """Add this worker's new samples, and those of the others."""
        past = Moments(float(self.count) * self.decay, self.mean, self.variance)
        self.count, self.mean, self.variance = map(np.array, pooled([past, *comm.all_gather(new)]))


class WithMoments(nn.Module, Synchronized):
    """A module whose running moments are saved beside its buffers."""

    moments: RunningMoments

    def get_extra_state(self) -> State:
        return self.moments.state_dict()

    def set_extra_state(self, state: State) -> None:
        self.moments.load_state_dict(state)
