"""The loss terms, as pure functions. Each is a mean over samples."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """-E[min(r·A, clip(r, 1 - ε, 1 + ε)·A)] (Schulman et al. 2017, equation 7)."""
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -torch.minimum(ratio * advantages, clipped * advantages).mean()


def policy_gradient(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """-E[log π(a|s)·A]."""
    return -(log_probs * advantages).mean()


def value_error(values: Tensor, returns: Tensor) -> Tensor:
    """E[(V - R)²], summed over the streams on the last axis."""
    return (values - returns).square().sum(-1).mean()


def clipped_value_error(values: Tensor, returns: Tensor, old: Tensor, clip: float) -> Tensor:
    """E[max((V - R)², (V_old + clip(V - V_old, -ε, ε) - R)²)], summed over streams."""
    clipped = old + (values - old).clamp(-clip, clip)
    return torch.maximum((values - returns).square(), (clipped - returns).square()).sum(-1).mean()


def kl_estimate(log_ratio: Tensor) -> Tensor:
    """E[r - 1 - log r], an unbiased and non-negative estimate of KL(old ‖ new)."""
    return (log_ratio.exp() - 1 - log_ratio).mean()


def clip_fraction(ratio: Tensor, clip: Tensor) -> Tensor:
    """The share of samples whose ratio lies outside the clip range."""
    return ((ratio - 1).abs() > clip).float().mean()
