"""Sums over the T steps of N environments. Any further axis, such as streams, is carried along."""

import numpy as np

from outrider.types import Array


def generalized_advantages(
    rewards: Array, values: Array, next_values: Array, discounts: Array, traces: Array
) -> Array:
    """GAE (Schulman et al. 2016, equation 16), as [T, N]. A + V is the λ-return.

        δ_t = r_t + discount_t · V(s'_t) - V(s_t)
        A_t = δ_t + trace_t · A_{t+1}

    Args:
        rewards, values, next_values: r_t, V(s_t) and V(s'_t), each [T, N].
        discounts: γ, or 0 where the episode terminated, [T, N].
        traces: γλ, or 0 where the episode terminated or was truncated, [T, N].
    """
    result: Array = rewards + discounts * next_values - values
    for t in reversed(range(len(result) - 1)):
        result[t] += traces[t] * result[t + 1]
    return result


def discounted_sums(rewards: Array, discounts: Array, previous: Array) -> Array:
    """G_t = discount_t · G_{t-1} + r_t, whose spread scales rewards (Engstrom et al. 2020).

    `rewards` and `discounts` are [T, N], and `previous` is the last rollout's final G, [N].
    """
    sums = np.empty(rewards.shape)
    for t in range(len(rewards)):
        sums[t] = previous = discounts[t] * previous + rewards[t]
    return sums


def explained_variance(values: Array, returns: Array) -> float:
    """1 - Var(R - V) / Var(R), of [T, N] arrays: 1 for a perfect critic, 0 for a constant one."""
    variance = returns.var()
    return float(1 - (returns - values).var() / variance) if variance > 1e-12 else 0.0
