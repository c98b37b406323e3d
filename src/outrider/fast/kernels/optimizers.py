"""The steps of learn/adam.py and learn/soap.py, as programs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from outrider.fast.kernels import layers
from outrider.fast.kernels.compiling import Doubles, Floats, Kernel
from outrider.fast.kernels.layers import ONE, ZERO
from outrider.fast.kernels.losses import GRAD_NORM
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Program
from outrider.fast.kernels.team import Team
from outrider.fast.kernels.weights import spans
from outrider.learn.adam import Adam
from outrider.learn.soap import SOAP
from outrider.types import Array

NUMBERS_A_SHARD = 2**15  # the fewest for which Adam's step is worth a task
ADAMS_COST = 32  # for each number, in the multiplications of a matrix product


def clipping(gradient: Tensor, max_norm: float, squared_norm: Array, team: Team) -> Program:
    """Return the program that clips a gradient, and adds to `squared_norm`."""
    parts = [gradient[span] for span in spans(len(gradient), NUMBERS_A_SHARD)]
    squares, scale = torch.empty(len(parts), 1), torch.empty(1)
    pairs = zip(parts, squares, strict=True)
    program = team.each([Program().add(sum_squares, len(part), part, out) for part, out in pairs])
    program.add(find_scale, len(parts), squares, max_norm, squared_norm, scale)
    return program.then(team.each([Program().add(rescale, len(x), x, scale) for x in parts]))


def adam_step(optimizer: Adam, gradient: Tensor, norm: Array, team: Team) -> Program:
    (program, settings), tasks = _counting(optimizer, norm), []
    for span in spans(len(gradient), NUMBERS_A_SHARD):
        own, moments = gradient[span], (optimizer.mean[span], optimizer.square[span])
        task = Program().add(adam, len(own), own, *moments, *settings)
        tasks.append(task.add(layers.absorb, len(own), optimizer.weights[span], own))
    return program.then(team.each(tasks))


def soap_step(optimizer: SOAP, gradient: Tensor, norm: Array, team: Team) -> Program:
    """A shard has some rows of one matrix. Only the last rotation needs the other shards' rows."""
    (program, settings), first, last = _counting(optimizer, norm), [], []
    flats = gradient, optimizer.mean, optimizer.square, optimizer.factors, optimizer.weights
    views = [optimizer.matrices(flat) for flat in flats]
    for side in optimizer.sides:
        matrix = side.of(views[0])
        for rows in _row_shards(matrix, cost=len(matrix)):
            first.append(_product(matrix[rows], matrix.T, side.covariance[rows], adds=True))
    bases = {(side.parameter, side.axis): side.basis for side in optimizer.sides}
    for index, (grad, mean, square, factors, weights) in enumerate(zip(*views, strict=True)):
        left, right = bases.get((index, 0)), bases.get((index, 1))
        # LᵀG, then LᵀGR, which Adam turns into its step S, then SRᵀ. The covariances still need G.
        turned = grad if left is None else torch.empty_like(grad)
        both = turned if right is None else torch.empty_like(grad)
        back = both if right is None else torch.empty_like(grad)
        sides = sum(len(basis) for basis in (left, right) if basis is not None)
        for rows in _row_shards(grad, cost=ADAMS_COST + sides):
            count, task, ending = grad[rows].numel(), Program(), Program()
            if left is not None:
                task.then(_product(left.T[rows], grad, turned[rows]))
                ending.then(_product(left[rows], back, grad[rows]))
            if right is not None:
                task.then(_product(turned[rows], right, both[rows]))
            task.add(adam, count, both[rows], mean[rows], square[rows], *settings)
            if right is not None:
                task.then(_product(both[rows], right.T, back[rows]))
            step = (back if left is None else grad)[rows]
            ending.add(take_step, count, step, factors[rows], weights[rows])
            first.append(task)
            last.append(ending.add(layers.clear, count, 1, grad[rows]))
    return program.then(team.each(first)).then(team.each(last))


# Each takes the optimiser, its clipped gradient, which it clears, and the norm of `clipping`.
STEPS: dict[type, Callable[[Any, Tensor, Array, Team], Program]] = {
    Adam: adam_step,
    SOAP: soap_step,
}


def _counting(optimizer: Adam, norm: Array) -> tuple[Program, tuple[Any, ...]]:
    """Return the program that begins one of Adam's steps, and the last arguments of `adam`."""
    betas, sizes = np.array(optimizer.betas), torch.empty(2)
    program = Program().add(count_step, optimizer.steps, optimizer.rate, betas, norm, sizes)
    return program, (sizes, float(optimizer.epsilon), betas, norm)


def _row_shards(matrix: Tensor, cost: int) -> list[slice]:
    """Split a matrix each of whose numbers costs so many multiplications."""
    return spans(len(matrix), math.ceil(NUMBERS_A_SHARD * ADAMS_COST / cost / matrix[0].numel()))


def _product(a: Tensor, b: Tensor, out: Tensor, adds: bool = False) -> Program:
    """out = a·b, or out += a·b. Either factor may be a transposed view."""
    (m, k), n = a.shape, b.shape[1]
    left, right = ((x.as_strided((1,), (1,)), x.stride(0), x.stride(1)) for x in (a, b))
    start = (out, n) if adds else (torch.zeros(n), 0)
    return Program().add(multiply, m, n, k, *left, *right, *start, out)


@Kernel
def take_step(count: int, step: Floats, factors: Floats, weights: Floats) -> None:
    for i in range(count):
        weights[i] += factors[i] * step[i]


@Kernel
def sum_squares(count: int, values: Floats, out: Floats) -> None:
    total = ZERO
    for i in range(count):
        total += values[i] * values[i]
    out[0] = total


@Kernel
def find_scale(
    count: int, squares: Floats, max_norm: Floats, squared_norm: Doubles, scale: Floats
) -> None:
    total = ZERO
    for i in range(count):
        total += squares[i]
    squared_norm[0] += total
    scale[0] = ONE / max(np.sqrt(total) / max_norm[0], ONE) if np.isfinite(total) else ZERO


@Kernel
def rescale(count: int, gradient: Floats, scale: Floats) -> None:
    """A scale of 0 clears even what is not finite."""
    factor = scale[0]
    for i in range(count if factor != ONE else 0):
        gradient[i] = gradient[i] * factor if factor else ZERO


@Kernel
def count_step(
    steps: Floats, rate: Floats, betas: Doubles, squared_norm: Doubles, sizes: Floats
) -> None:
    """Set `sizes` to the rate and to the factor of √v, each with its bias correction."""
    steps[0] += np.isfinite(squared_norm[0])
    sizes[0] = rate[0] / (1 - betas[0] ** np.float64(steps[0]))
    sizes[1] = 1 / np.sqrt(1 - betas[1] ** np.float64(steps[0]))


@Kernel
def adam(
    count: int,
    gradient: Floats,
    mean: Floats,
    square: Floats,
    sizes: Floats,
    epsilon: Floats,
    betas: Doubles,
    squared_norm: Doubles,
) -> None:
    """Turn the gradient into Adam's step. After a non-finite one, nothing moves."""
    if not np.isfinite(squared_norm[0]):
        for i in range(count):
            gradient[i] = 0
        return
    size, unbias, floor = sizes[0], sizes[1], epsilon[0]
    first, second = np.float32(1 - betas[0]), np.float32(1 - betas[1])
    for i in range(count):
        grad = gradient[i]
        mean[i] += first * (grad - mean[i])
        square[i] += second * (grad * grad - square[i])
        gradient[i] = -size * mean[i] / (np.sqrt(square[i]) * unbias + floor)


@Kernel
def log_norm(squared_norm: Doubles, terms: Doubles) -> None:
    terms[GRAD_NORM] += np.sqrt(squared_norm[0])
    squared_norm[0] = 0
