"""The action distributions of nets/distributions.py: sampling, scoring, and the gradients.

Actions and noise are whole rollouts, in which `steps` names each row's place. A minibatch has
`size` steps. `grad_log_prob` is the loss's gradient with respect to each row's log-probability.
"""

import numpy as np

from outrider.fast.kernels.compiling import Bytes, Floats, Kernel, Longs, at
from outrider.fast.kernels.layers import HALF, ONE, ZERO, clamp
from outrider.nets.distributions import HALF_LOG_TAU
from outrider.nets.heads import ILLEGAL, LOG_STD_RANGE

LOWEST, HIGHEST = map(np.float32, LOG_STD_RANGE)
LOG_ROOT_TAU = np.float32(HALF_LOG_TAU)


@Kernel
def mask_logits(rows: int, width: int, logits: Floats, masks: Bytes, frames: Longs) -> None:
    for row in range(rows):
        for j in range(width):
            if not masks[frames[row] * width + j]:
                logits[row * width + j] = ILLEGAL


@Kernel
def log_softmax(rows: int, num_discrete: int, sizes: Longs, logits: Floats, probs: Floats) -> None:
    """Turn the logits of each discrete action into log-probabilities, in place."""
    for _ in range(rows):
        for column in range(num_discrete):
            size, highest, total = sizes[column], logits[0], ZERO
            for j in range(size):
                highest = logits[j] if logits[j] > highest else highest
            for j in range(size):
                probs[j] = np.exp(logits[j] - highest)
                total += probs[j]
            shift = np.log(total)
            for j in range(size):
                probs[j] /= total
                logits[j] -= highest
            for j in range(size):  # apart, or a large logit would round the shift away
                logits[j] -= shift
            logits, probs = at(logits, size), at(probs, size)


@Kernel
def sample_discrete(
    rows: int,
    steps: Longs,
    actions: Floats,
    width: int,
    num_discrete: int,
    sizes: Longs,
    log_probs: Floats,
    noise: Floats,
    most: int,
) -> None:
    for row in range(rows):
        for column in range(num_discrete):
            gumbel, best = at(noise, (steps[row] * num_discrete + column) * most), 0
            for j in range(1, sizes[column]):
                if log_probs[j] + gumbel[j] > log_probs[best] + gumbel[best]:
                    best = j
            actions[steps[row] * width + column] = best
            log_probs = at(log_probs, sizes[column])


@Kernel
def score_discrete(
    rows: int,
    steps: Longs,
    actions: Floats,
    width: int,
    num_discrete: int,
    sizes: Longs,
    log_probs: Floats,
    probs: Floats,
    log_prob: Floats,
    entropy: Floats,
) -> None:
    for row in range(rows):
        for column in range(num_discrete):
            log_prob[row] += log_probs[int(actions[steps[row] * width + column])]
            for j in range(sizes[column]):
                entropy[row] -= probs[j] * log_probs[j]
            log_probs, probs = at(log_probs, sizes[column]), at(probs, sizes[column])


@Kernel
def discrete_backward(
    rows: int,
    steps: Longs,
    actions: Floats,
    width: int,
    num_discrete: int,
    sizes: Longs,
    log_probs: Floats,
    probs: Floats,
    grad_log_prob: Floats,
    ent_coef: Floats,
    size: int,
    grad: Floats,
) -> None:
    """∂log π(a)/∂z_j = [j = a] - p_j, and ∂H/∂z_j = -p_j·(log p_j + H)."""
    weight = ent_coef[0] / np.float32(size)
    for row in range(rows):
        for column in range(num_discrete):
            count, entropy = sizes[column], ZERO
            for j in range(count):
                entropy -= probs[j] * log_probs[j]
            for j in range(count):
                grad[j] = probs[j] * (weight * (log_probs[j] + entropy) - grad_log_prob[row])
            grad[int(actions[steps[row] * width + column])] += grad_log_prob[row]
            log_probs, probs, grad = at(log_probs, count), at(probs, count), at(grad, count)


@Kernel
def sample_gaussian(
    rows: int,
    steps: Longs,
    actions: Floats,
    width: int,
    count: int,
    means: Floats,
    log_stds: Floats,
    noise: Floats,
) -> None:
    for j in range(count):
        std = np.exp(clamp(log_stds[j], LOWEST, HIGHEST))
        for row in range(rows):
            drawn = means[row * count + j] + std * noise[steps[row] * count + j]
            actions[(steps[row] + 1) * width - count + j] = drawn


@Kernel
def score_gaussian(
    rows: int,
    steps: Longs,
    actions: Floats,
    width: int,
    count: int,
    means: Floats,
    log_stds: Floats,
    z_scores: Floats,
    log_prob: Floats,
    entropy: Floats,
) -> None:
    for j in range(count):
        log_std = clamp(log_stds[j], LOWEST, HIGHEST)
        std = np.exp(log_std)
        for row in range(rows):
            action = actions[(steps[row] + 1) * width - count + j]
            z_scores[row * count + j] = z = (action - means[row * count + j]) / std
            log_prob[row] -= HALF * z * z + log_std + LOG_ROOT_TAU
            entropy[row] += log_std + HALF + LOG_ROOT_TAU


@Kernel
def gaussian_backward(
    rows: int,
    count: int,
    log_stds: Floats,
    z_scores: Floats,
    grad_log_prob: Floats,
    ent_coef: Floats,
    size: int,
    grad: Floats,
    grad_log_stds: Floats,
) -> None:
    """For z = (a - μ) / σ: ∂log π/∂μ = z / σ, ∂log π/∂log σ = z² - 1, and ∂H/∂log σ = 1."""
    weight = ent_coef[0] / np.float32(size)
    for j in range(count):
        std, total = np.exp(clamp(log_stds[j], LOWEST, HIGHEST)), ZERO
        for row in range(rows):
            z = z_scores[row * count + j]
            grad[row * count + j] += grad_log_prob[row] * z / std
            total += grad_log_prob[row] * (z * z - ONE) - weight
        if LOWEST <= log_stds[j] <= HIGHEST:
            grad_log_stds[j] += total
