"""Sums over time. Arrays are [steps, environments, ...]."""

import numpy as np

from outrider.core.types import Array


def advantages(
    rewards: Array, values: Array, next_values: Array, discounts: Array, traces: Array
) -> Array:
    """Generalised advantage estimation (Schulman et al. 2016).

        δ_t = r_t + discount_t · V(s'_t) - V(s_t)
        A_t = δ_t + trace_t · A_{t+1}

    Within an episode the discount is γ and the trace γλ. Termination zeroes both; truncation
    zeroes the trace alone. A + V is the λ-return.
    """
    result: Array = rewards + discounts * next_values - values
    for t in reversed(range(len(result) - 1)):
        result[t] += traces[t] * result[t + 1]
    return result


def discounted_sums(rewards: Array, discounts: Array, previous: Array) -> Array:
    """G_t = discount_t · G_{t-1} + r_t for each environment, going on from `previous`."""
    sums = np.empty(rewards.shape)
    for t in range(len(rewards)):
        sums[t] = previous = discounts[t] * previous + rewards[t]
    return sums


def explained_variance(values: Array, returns: Array) -> float:
    """1 - Var(returns - values) / Var(returns): 1 is a perfect critic, 0 a constant one."""
    variance = returns.var()
    return float(1 - (returns - values).var() / variance) if variance > 1e-12 else 0.0
