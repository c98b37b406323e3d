"""Random shifts of images: replicate-pad by four pixels, then crop."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrider.core.types import Array
from outrider.nets.actor_critic import Inputs

PAD = 4


def draw_shifts(rng: np.random.Generator, count: int) -> Array:
    return rng.integers(-PAD, PAD + 1, (count, 2))


def shift(images: Tensor, shifts: Tensor) -> Tensor:
    """Move each [C, H, W] image by its own (down, right), repeating the edge."""
    for axis in (2, 3):
        size = images.shape[axis]
        source = (torch.arange(size, device=images.device) - shifts[:, axis - 2, None]).clamp(
            0, size - 1
        )
        index = source[:, None, :, None] if axis == 2 else source[:, None, None, :]
        images = images.gather(axis, index.expand_as(images))
    return images


def shifted(inputs: Inputs, names: Sequence[str], shifts: Tensor | None) -> Inputs:
    """The inputs with the named images shifted, each step by its own amount."""
    assert shifts is not None
    observations = inputs.observations
    if inputs.rows is not None:
        observations = {name: each[inputs.rows] for name, each in observations.items()}
    moved = {name: shift(observations[name], shifts) for name in names}
    return inputs._replace(observations=observations | moved, rows=None)
