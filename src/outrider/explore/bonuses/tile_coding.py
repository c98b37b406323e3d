"""Tile coding (Sutton and Barto 2018, section 9.5.4), with tilings that suit any observation.

Each tiling cuts some of the inputs into cells. A fine tiling of all of them tells every
observation apart. A coarse one of a few still sees what is new when no observation repeats.
"""

import numpy as np

from outrider.types import Array

TILINGS = 32
COARSEST = 16  # a cell is from 1 to this many usual steps wide
STILL = 0.01  # an input that never moved is taken to step by this share of its size


def step_statistics(before: Array, after: Array) -> Array:
    """Return the sums over some steps that a `TileCoder` is made from, as [5, inputs]."""
    terms = np.ones_like(before), before, before**2, (after - before) ** 2, after != before
    return np.stack([term.sum(axis=0) for term in terms])


class TileCoder:
    """Cells are measured in an input's usual step, since neither its units nor its range matter."""

    def __init__(self, statistics: Array, seed: int) -> None:
        rng = np.random.default_rng(seed)
        _, mean, square, squared_step, moves = statistics / statistics[0]
        # Noise always moves, and by as much as two independent draws differ: twice its variance.
        is_noise = (moves > 0.9) & (squared_step > 1.6 * (square - mean**2))
        usable = np.flatnonzero(~is_noise | is_noise.all())
        sizes = np.geomspace(1, 2 * len(usable), TILINGS).round().astype(int).clip(max=len(usable))

        # The tilings' inputs lie end to end.
        self.inputs = np.concatenate([rng.choice(usable, size, replace=False) for size in sizes])
        self.starts = np.cumsum(sizes) - sizes
        step = np.where(moves > 0, np.sqrt(squared_step), STILL * np.maximum(np.abs(mean), 1))
        self.widths = step[self.inputs] * np.repeat(COARSEST ** rng.random(TILINGS), sizes)
        self.origins = mean[self.inputs] + self.widths * rng.random(len(self.inputs))
        self.keys = rng.integers(2**63, size=len(self.inputs)) | 1

    def cells(self, inputs: Array, bits: int) -> Array:
        """Return a hash of each row's cell in each tiling, as [rows, TILINGS]."""
        places = np.floor((inputs[:, self.inputs] - self.origins) / self.widths)
        terms = places.clip(-(2**62), 2**62).astype(np.int64) * self.keys
        hashes = np.add.reduceat(terms, self.starts, axis=1).view(np.uint64)
        return (hashes >> (64 - bits)).astype(int)
