"""The moments of a few short vectors, for which calling torch costs more than the sums."""

from torch import Tensor

from outrider.nets.moments import Moments


def measure_on_host(samples: Tensor, counts: Tensor) -> Moments:
    values, weights = samples.numpy().reshape(len(samples), -1), counts.numpy().astype(float)
    size = float(weights.sum())
    mean = weights @ values / size
    variance = weights @ (values - mean) ** 2 / size
    return Moments(size, mean.reshape(samples.shape[1:]), variance.reshape(samples.shape[1:]))
