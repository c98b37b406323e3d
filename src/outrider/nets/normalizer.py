"""Standardising inputs by statistics that change only between rollouts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrider.nets.moments import Moments, RunningMoments, WithMoments, pooled
from outrider.types import Array

TAIL = 0.05  # the share of a rollout, at each end, that may be outliers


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
            std = self._fit(pooled(measured))
            self.mean.copy_(torch.from_numpy(self.moments.mean).float())
            self.scale.copy_(torch.from_numpy(1 / std).float())

    def _fit(self, new: Moments) -> Array:
        """Take in new samples, and return what to divide by."""
        self.moments.update(new, self.comm)
        return np.asarray(np.maximum(self.moments.std, 1e-8 + 1e-6 * np.abs(self.moments.mean)))

    def _average(self, values: Tensor, shares: Tensor) -> Tensor:
        mean = torch.tensordot(shares, values, dims=1)
        return torch.mul(mean.sum_to_size(self.mean.shape), self.mean.numel() / mean.numel())


class RobustNormalizer(Normalizer):
    """A normaliser that no outlier upsets, and that does not magnify what has been constant."""

    def measure(self, samples: Tensor, counts: Tensor) -> Moments:
        is_vector = samples.shape[1:] == self.mean.shape
        return self._measure(self._winsorize(samples, counts) if is_vector else samples, counts)

    def _measure(self, samples: Tensor, counts: Tensor) -> Moments:
        return super().measure(samples, counts)

    def _winsorize(self, samples: Tensor, counts: Tensor) -> Tensor:
        """Clip what lies both beyond `forward`'s clip and far from the bulk of these samples."""
        reach = torch.from_numpy(self.clip * self.moments.std * self._has_varied()).to(self.mean)
        flat, mean, reach = samples.float().flatten(1), self.mean.flatten(), reach.flatten()
        columns = ((flat - mean).abs().amax(0) > reach).nonzero()[:, 0]
        if not len(columns):
            return samples
        values, mean, reach = flat[:, columns], mean[columns], reach[columns]
        ordered = values.repeat_interleave(counts.long(), dim=0).sort(0).values
        tail = int(TAIL * len(ordered))
        low, high = ordered[tail], ordered[-1 - tail]
        # With no spread to compare it to, a rare value is taken as it is.
        margin = torch.where((high > low) | (reach > 0), 3 * (high - low), torch.inf)
        low, high = (low - margin).minimum(mean - reach), (high + margin).maximum(mean + reach)
        return flat.index_copy(1, columns, values.clamp(low, high)).view_as(samples)

    def _fit(self, new: Moments) -> Array:
        moments, had_varied, before = self.moments, self._has_varied(), float(self.moments.count)
        super()._fit(new)
        # An input that begins to vary is measured from then on, or its past would magnify it.
        moments.variance[self._has_varied() & ~had_varied] /= 1 - before / moments.count
        std = np.maximum(moments.std, 1e-8 + 1e-6 * np.abs(moments.mean))
        return np.where(self._has_varied(), std, np.maximum(np.abs(moments.mean), 1))

    def _has_varied(self) -> Array:
        is_spread = self.moments.std > 1e-12 + 1e-7 * np.abs(self.moments.mean)
        return np.asarray(is_spread & (self.moments.count > 0))
