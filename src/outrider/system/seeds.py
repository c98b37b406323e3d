"""Independent random streams, all derived from the run's one seed."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """What a stream is for. Saved runs depend on these numbers."""

    TRAINING = 0
    WARM_UP = 1
    VALIDATION = 2  # the periodic evaluation that picks the best checkpoint
    TEST = 3  # `outrider eval`
    WEIGHTS = 4
    MINIBATCHES = 5
    PROBE = 6
    CALLBACKS = 7
    OPPONENTS = 8


@dataclass(frozen=True)
class Seeds:
    """The streams of one purpose, for one worker."""

    seed: int
    purpose: Purpose
    worker: int = 0

    def generator(self, *path: int) -> np.random.Generator:
        return np.random.default_rng(self._sequence(path))

    def integer(self, *path: int) -> int:
        """Return a seed below 2³¹. Its low bits hold the purpose, so no two purposes share one."""
        return int(self._sequence(path).generate_state(1)[0]) >> 4 << 3 | self.purpose

    def _sequence(self, path: tuple[int, ...]) -> np.random.SeedSequence:
        key = (self.worker << 3 | self.purpose, *path)
        return np.random.SeedSequence(self.seed, spawn_key=key)
