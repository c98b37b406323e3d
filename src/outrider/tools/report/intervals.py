"""Summarising seeds (Agarwal et al. 2021)."""

from collections.abc import Sequence

import numpy as np

from outrider.types import Array

RESAMPLES = 1000


def interquartile_mean(values: Array) -> Array:
    """Along the first axis, without the lowest and highest quarter (rounded down)."""
    cut = len(values) // 4
    mean: Array = np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)
    return mean


def interquartile_band(seeds: Sequence[Array]) -> tuple[Array, Array, Array]:
    """The interquartile mean of equally long curves, and the ends of its 95% bootstrap interval."""
    values = np.array(seeds)
    draws = np.random.default_rng(0).integers(len(values), size=(len(values), RESAMPLES))
    low, high = np.percentile(interquartile_mean(values[draws]), [2.5, 97.5], axis=0)
    return interquartile_mean(values), low, high
