"""Running mean and variance, in float64 on the host."""

import numpy as np

from outrider.core.state import Stateful
from outrider.core.types import Array


class RunningMoments(Stateful):
    """Moments of all samples so far. With `decay` below 1, each update discounts the past."""

    saved = ("count", "mean", "variance")

    def __init__(self, shape: tuple[int, ...] = (), decay: float = 1.0) -> None:
        self.decay = decay
        self.count = 0.0
        self.mean: Array = np.zeros(shape)
        self.variance: Array = np.ones(shape)

    @property
    def std(self) -> Array:
        return np.sqrt(self.variance)

    def update(self, samples: Array) -> None:
        """Add samples that lie along the first axis."""
        mean = samples.mean(axis=0, dtype=np.float64)
        self.merge(len(samples), mean, np.square(samples - mean).mean(axis=0))

    def merge(self, count: float, mean: Array, variance: Array) -> None:
        """Add the moments of another set of samples, by the parallel-variance formula."""
        self.count = self.count * self.decay + count
        share = count / self.count
        shift = mean - self.mean
        self.mean = np.asarray(self.mean + share * shift)
        self.variance = np.asarray(
            (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        )
