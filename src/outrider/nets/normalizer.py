"""Standardising inputs by statistics that change only between rollouts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrider.nets.moments import Moments, RunningMoments, WithMoments, pooled


class Normalizer(WithMoments):
    """clip((x - mean) / std). Axes of size 1 in `shape` share their statistics."""

    mean: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...], clip: float) -> None:
        super().__init__()
        self.clip = clip
        self.moments = RunningMoments(shape)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean).mul_(self.scale).clamp_(-self.clip, self.clip)

    def measure(self, samples: Tensor, counts: Tensor) -> Moments:
        """Return the moments of a chunk of samples, each seen `counts` times."""
        samples = samples.float()
        shares = counts / counts.sum()
        # Measuring from one of the samples keeps float32 exact for constants and large offsets.
        origin = samples[0] if samples.shape[1:] == self.mean.shape else samples[0].mean()
        offsets = samples - origin
        mean = self._average(offsets, shares)
        variance = self._average(offsets.sub_(mean).square_(), shares)
        centre = origin.cpu().double() + mean.cpu().double()
        return Moments(counts.sum().item(), centre.numpy(), variance.cpu().double().numpy())

    def update(self, measured: Sequence[Moments]) -> None:
        with self.comm.exclusive(self):
            self.moments.update(pooled(measured), self.comm)
            std = np.maximum(self.moments.std, 1e-8 + 1e-6 * np.abs(self.moments.mean))
            self.mean.copy_(torch.from_numpy(self.moments.mean).float())
            self.scale.copy_(torch.from_numpy(1 / std).float())

    def _average(self, values: Tensor, shares: Tensor) -> Tensor:
        mean = torch.tensordot(shares, values, dims=1)
        return torch.mul(mean.sum_to_size(self.mean.shape), self.mean.numel() / mean.numel())
