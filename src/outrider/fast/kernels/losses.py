"""The losses of learn/losses.py with their gradients.

Each adds its means over a minibatch of `size` steps to `terms`, in the order of `TERMS`.
"""

import numpy as np

from outrider.fast.kernels.compiling import Doubles, Floats, Kernel, Longs, at
from outrider.fast.kernels.layers import ONE, ZERO, clamp

TERMS = ["loss", "policy_loss", "value_loss", "bound_loss"]
TERMS += ["entropy", "kl", "clip_fraction", "grad_norm"]
LOSS, POLICY_LOSS, VALUE_LOSS, BOUND_LOSS, ENTROPY, KL, CLIP_FRACTION, GRAD_NORM = range(len(TERMS))
OBJECTIVES = ("plain", "clip", "spo")
PLAIN, CLIP, SPO = range(len(OBJECTIVES))


@Kernel
def standardize(size: int, start: int, order: Longs, raw: Doubles, out: Floats) -> None:
    """Standardise one minibatch's advantages. A single advantage stays as it is."""
    mean = variance = 0.0
    for i in range(start, start + size):
        mean += raw[order[i]]
    mean /= size
    for i in range(start, start + size):
        variance += (raw[order[i]] - mean) ** 2
    scale = 1 / (np.sqrt(variance / (size - 1)) + 1e-8)
    for i in range(start, start + size):
        out[order[i]] = (raw[order[i]] - mean) * scale if size > 1 else raw[order[i]]


@Kernel
def policy_objective(
    rows: int,
    steps: Longs,
    size: int,
    log_prob: Floats,
    entropy: Floats,
    old_log_probs: Floats,
    advantages: Floats,
    objective: int,
    clip: Floats,
    ent_coef: Floats,
    grad_log_prob: Floats,
    terms: Doubles,
) -> None:
    """Compute a surrogate or the plain policy-gradient loss, minus the entropy bonus."""
    gain = total_entropy = kl = clipped = 0.0
    share = ONE / np.float32(size)
    for row in range(rows):
        advantage, log_ratio = advantages[steps[row]], log_prob[row] - old_log_probs[steps[row]]
        ratio = np.exp(log_ratio)
        if objective == CLIP:
            unclipped, bound = (
                ratio * advantage,
                clamp(ratio, ONE - clip[0], ONE + clip[0]) * advantage,
            )
            gain += bound if bound < unclipped else unclipped
            grad_log_prob[row] = ZERO if bound < unclipped else -unclipped * share
        elif objective == SPO:
            penalty = abs(advantage) * (ratio - ONE) / max(clip[0], np.float32(1e-3))
            gain += ratio * advantage - penalty * (ratio - ONE) / 2
            grad_log_prob[row] = -ratio * (advantage - penalty) * share
        else:
            gain += log_prob[row] * advantage
            grad_log_prob[row] = -advantage * share
        clipped += abs(ratio - ONE) > clip[0]
        total_entropy += entropy[row]
        kl += ratio - ONE - log_ratio
    terms[LOSS] -= (gain + ent_coef[0] * total_entropy) / size
    terms[POLICY_LOSS] -= gain / size
    terms[ENTROPY] += total_entropy / size
    terms[KL] += kl / size
    terms[CLIP_FRACTION] += clipped / size


@Kernel
def bound_excess(
    rows: int,
    size: int,
    count: int,
    means: Floats,
    low: Floats,
    high: Floats,
    coef: Floats,
    grad: Floats,
    terms: Doubles,
) -> None:
    total, weight = 0.0, np.float32(2) * coef[0] / np.float32(size)
    for row in range(rows):
        for j in range(count):
            mean = means[row * count + j]
            excess = mean - clamp(mean, low[j], high[j])
            total += excess * excess
            grad[row * count + j] = weight * excess
    terms[LOSS] += coef[0] * total / size
    terms[BOUND_LOSS] += coef[0] * total / size


@Kernel
def store_values(
    rows: int, steps: Longs, streams: int, outputs: Floats, mean: Floats, std: Floats, out: Floats
) -> None:
    for row in range(rows):
        for j in range(streams):
            out[steps[row] * streams + j] = mean[j] + outputs[row * streams + j] * std[j]


@Kernel
def value_error(
    rows: int,
    steps: Longs,
    size: int,
    streams: int,
    outputs: Floats,
    mean: Floats,
    std: Floats,
    returns: Floats,
    old_values: Floats,
    clip: Floats,
    coef: Floats,
    grad: Floats,
    terms: Doubles,
) -> None:
    """Compute the value loss in PopArt's units. Any `clip` above 0 acts on the first stream."""
    total, weight = 0.0, np.float32(2) * coef[0] / np.float32(size)
    for j in range(streams):
        for row in range(rows):
            value, place = outputs[row * streams + j], steps[row] * streams + j
            target = (returns[place] - mean[j]) / std[j]
            error = moving = value - target
            if j == 0 and clip[0] > 0:
                old = (old_values[place] - mean[j]) / std[j]
                bound = old + clamp(value - old, -clip[0], clip[0]) - target
                if abs(value - old) > clip[0] and abs(bound) > abs(error):
                    error, moving = bound, ZERO
            total += error * error
            grad[row * streams + j] = weight * moving
    terms[LOSS] += coef[0] * total / size
    terms[VALUE_LOSS] += total / size


@Kernel
def distance(
    rows: int,
    width: int,
    predictions: Floats,
    targets: Floats,
    frames: Longs,
    steps: Longs,
    out: Floats,
) -> None:
    """Compute RND's mean squared error on each row's frame."""
    for row in range(rows):
        prediction, target, total = (
            at(predictions, row * width),
            at(targets, frames[row] * width),
            ZERO,
        )
        for j in range(width):
            total += (prediction[j] - target[j]) * (prediction[j] - target[j])
        out[steps[row]] = total / np.float32(width)


@Kernel
def distance_backward(
    rows: int,
    width: int,
    predictions: Floats,
    targets: Floats,
    frames: Longs,
    weights: Floats,
    steps: Longs,
    grad: Floats,
) -> None:
    for row in range(rows):
        target, weight = (
            at(targets, frames[row] * width),
            weights[steps[row]] / np.float32(width / 2),
        )
        for j in range(width):
            grad[row * width + j] = weight * (predictions[row * width + j] - target[j])
