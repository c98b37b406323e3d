"""The steps of learn/adam.py and learn/soap.py, as programs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from outrider.fast.kernels.compiling import Doubles, Floats, Kernel
from outrider.fast.kernels.layers import ONE, ZERO
from outrider.fast.kernels.losses import GRAD_NORM
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Program
from outrider.learn.adam import Adam
from outrider.learn.optimizer import segments
from outrider.learn.soap import SOAP, Side
from outrider.types import Array


def adam_step(
    optimizer: Adam, gradient: Tensor, norm: Array, target: Tensor | None = None
) -> Program:
    """Return the program that adds Adam's step to `target`, which by default is the weights."""
    target = optimizer.weights if target is None else target
    state = optimizer.mean, optimizer.square, optimizer.steps
    settings = optimizer.rate, float(optimizer.epsilon), np.array(optimizer.betas)
    return Program().add(adam, len(gradient), gradient, target, *state, *settings, norm)


def soap_step(optimizer: SOAP, gradient: Tensor, norm: Array) -> Program:
    program, step = Program(), torch.zeros_like(gradient)
    gradients, steps = (segments(flat, optimizer.parameters) for flat in (gradient, step))
    for side in optimizer.sides:
        matrix = side.of(gradients)
        program.then(_product(matrix, matrix.T, side.covariance, adds=True))
        program.then(_rotation(side, side.basis.T, gradients))
    program.then(adam_step(optimizer, gradient, norm, step))
    for side in optimizer.sides:
        program.then(_rotation(side, side.basis, steps))
    return program.add(take_step, len(step), step, optimizer.factors, optimizer.weights)


# Each takes the optimiser, its clipped gradient, and the squared norm that `clip` leaves.
STEPS: dict[type, Callable[[Any, Tensor, Array], Program]] = {Adam: adam_step, SOAP: soap_step}


def _rotation(side: Side, turn: Tensor, parts: list[Tensor]) -> Program:
    matrix = parts[side.parameter]
    turned = torch.empty_like(matrix)
    program = _product(matrix, turn.T, turned) if side.axis else _product(turn, matrix, turned)
    return program.add(copy, matrix.numel(), turned, matrix)


def _product(a: Tensor, b: Tensor, out: Tensor, adds: bool = False) -> Program:
    """out = a·b, or out += a·b. Either factor may be a transposed view."""
    (m, k), n = a.shape, b.shape[1]
    left, right = ((x.as_strided((x.numel(),), (1,)), x.stride(0), x.stride(1)) for x in (a, b))
    start = (out, n) if adds else (torch.zeros(n), 0)
    return Program().add(multiply, m, n, k, *left, *right, *start, out)


@Kernel
def copy(count: int, source: Floats, target: Floats) -> None:
    for i in range(count):
        target[i] = source[i]


@Kernel
def take_step(count: int, step: Floats, factors: Floats, weights: Floats) -> None:
    for i in range(count):
        weights[i] += factors[i] * step[i]
        step[i] = 0


@Kernel
def clip(count: int, gradient: Floats, max_norm: Floats, squared_norm: Doubles) -> None:
    """Clip the gradient, and add to `squared_norm`. A non-finite gradient becomes 0."""
    total = ZERO
    for i in range(count):
        total += gradient[i] * gradient[i]
    squared_norm[0] += total
    scale, is_finite = ONE / max(np.sqrt(total) / max_norm[0], ONE), np.isfinite(total)
    for i in range(count):
        gradient[i] = gradient[i] * scale if is_finite else ZERO


@Kernel
def adam(
    count: int,
    gradient: Floats,
    target: Floats,
    mean: Floats,
    square: Floats,
    steps: Floats,
    rate: Floats,
    epsilon: Floats,
    betas: Doubles,
    squared_norm: Doubles,
) -> None:
    """Add Adam's step to `target`, and clear the gradient. A non-finite one moves nothing."""
    if not np.isfinite(squared_norm[0]):
        for i in range(count):
            gradient[i] = 0
        return
    steps[0] += ONE
    size = np.float32(rate[0] / (1 - betas[0] ** np.float64(steps[0])))
    unbias = np.float32(1 / np.sqrt(1 - betas[1] ** np.float64(steps[0])))
    first, second, floor = np.float32(1 - betas[0]), np.float32(1 - betas[1]), epsilon[0]
    for i in range(count):
        grad, gradient[i] = gradient[i], 0
        mean[i] += first * (grad - mean[i])
        square[i] += second * (grad * grad - square[i])
        target[i] -= size * mean[i] / (np.sqrt(square[i]) * unbias + floor)


@Kernel
def log_norm(squared_norm: Doubles, terms: Doubles) -> None:
    terms[GRAD_NORM] += np.sqrt(squared_norm[0])
    squared_norm[0] = 0
