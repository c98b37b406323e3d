"""The loss terms, as pure functions. Each is a mean over the B steps of a minibatch."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """-E[min(r·A, clip(r, 1 - ε, 1 + ε)·A)] (Schulman et al. 2017, equation 7).

    Args:
        ratio: r = π(a|s) / π_old(a|s), [B].
        advantages: A, [B].
        clip: ε, a scalar.
    """
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -(ratio * advantages).minimum(clipped * advantages).mean()


def spo_surrogate(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """-E[r·A - |A|·(r - 1)² / 2ε] (Xie et al. 2025), which is least where |r - 1| = ε."""
    width = clip.clamp(min=1e-3)  # a schedule may end at 0
    return -(ratio * advantages - advantages.abs() * (ratio - 1).square() / (2 * width)).mean()


def policy_gradient(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """-E[log π(a|s)·A] (Sutton et al. 2000), from `log_probs` [B] and `advantages` [B]."""
    return -(log_probs * advantages).mean()


def value_error(values: Tensor, returns: Tensor) -> Tensor:
    """E[Σ_streams (V - R)²] (Schulman et al. 2017, equation 9). V and R are [B, streams]."""
    return (values - returns).square().sum(-1).mean()


def clipped_value_error(values: Tensor, returns: Tensor, old: Tensor, clip: float) -> Tensor:
    """E[Σ_streams max((V - R)², (V_old + clip(V - V_old, -ε, ε) - R)²)] (Engstrom et al. 2020).

    Args:
        values, returns, old: V, R and V_old, each [B, streams].
        clip: ε.
    """
    clipped = old + (values - old).clamp(-clip, clip)
    return (values - returns).square().maximum((clipped - returns).square()).sum(-1).mean()


def bound_excess(means: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """E[Σ_actions (μ - clip(μ, low, high))²], from `means` [B, actions] and the bounds."""
    return (means - means.detach().clamp(low, high)).square().sum(-1).mean()


def self_imitation(
    log_probs: Tensor, values: Tensor, returns: Tensor, shares: Tensor
) -> tuple[Tensor, Tensor]:
    """-E[log π(a|s)·(R - V)₊], and a term with the gradient of E[(R - V)₊²] / 2 (Oh et al. 2018).

    The gap is cut at 1, so that one great return cannot swamp the rest.

    Args:
        log_probs, values, returns: log π(a|s), V(s) and R, each [B].
        shares: Each step's share of the mean, [B].
    """
    weights = (returns - values.detach()).clamp(0, 1) * shares
    return -log_probs.dot(weights), -values.dot(weights)


def kl_estimate(log_ratio: Tensor) -> Tensor:
    """E[r - 1 - log r], unbiased for KL(π_old ‖ π) (Schulman 2020). `log_ratio` is [B]."""
    return (log_ratio.exp() - 1 - log_ratio).mean()


def clip_fraction(ratio: Tensor, clip: Tensor) -> Tensor:
    """E[|r - 1| > ε], from `ratio` [B] and the scalar `clip`."""
    return ((ratio - 1).abs() > clip).float().mean()
