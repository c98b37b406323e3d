"""Random shifts of images: replicate-pad by four pixels, then crop."""

from collections.abc import Sequence

import torch
from torch import Tensor

from outrider.learn.minibatches import Batch
from outrider.nets.actor_critic import Inputs


def shift(images: Tensor, shifts: Tensor) -> Tensor:
    """Move each [C, H, W] image by its own (down, right), repeating the edge."""
    for axis in (2, 3):
        size = images.shape[axis]
        source = torch.arange(size, device=images.device) - shifts[:, axis - 2, None]
        source = source.clamp(0, size - 1)
        index = source[:, None, :, None] if axis == 2 else source[:, None, None, :]
        images = images.gather(axis, index.expand_as(images))
    return images


def shifted(names: Sequence[str], batch: Batch) -> Inputs:
    """Return the batch's inputs with the named images shifted, each step by its own amount."""
    inputs, shifts = batch.inputs, batch.shifts
    assert shifts is not None
    observations = inputs.observations
    if inputs.rows is not None:
        observations = {name: values[inputs.rows] for name, values in observations.items()}
    moved = {name: shift(observations[name], shifts) for name in names}
    return inputs._replace(observations=observations | moved, rows=None)
