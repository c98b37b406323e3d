"""Independent random streams, all derived from the run's one seed."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Use(IntEnum):
    """What a stream is for. Saved runs depend on these numbers."""

    TRAINING = 0
    WARM_UP = 1
    VALIDATION = 2  # the periodic evaluation that picks the best checkpoint
    TEST = 3  # `outrider eval`
    WEIGHTS = 4
    MINIBATCHES = 5
    PROBE = 6


@dataclass(frozen=True)
class Seeds:
    """The streams of one use, for one worker."""

    seed: int
    use: Use
    worker: int = 0

    def generator(self, *path: int) -> np.random.Generator:
        return np.random.default_rng(self._sequence(path))

    def integer(self, *path: int) -> int:
        """A seed below 2³¹. Its low bits hold the use, so two uses can never share a seed."""
        return int(self._sequence(path).generate_state(1)[0]) >> 4 << 3 | self.use

    def _sequence(self, path: tuple[int, ...]) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(self.worker << 3 | self.use, *path))
