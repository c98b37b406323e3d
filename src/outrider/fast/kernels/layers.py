"""Layers, forward and backward, on matrices of `rows` × `width` floats.

A backward kernel is given `grad`, the loss's gradient with respect to the layer's output. It turns
that into the gradient with respect to the input, and adds to the gradients of its parameters.
"""

import numpy as np

from outrider.fast.kernels.compiling import Floats, Kernel, Longs, at, helper

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
# tanh(x) = x·P(x²) / Q(x²): a minimax fit on ±9, with a relative error of 2e-8.
P = tuple(np.array([0.133839804, 3.49899621e-3, 2.0661265e-5, 1.34198259e-8], np.float32))
Q = tuple(np.array([0.467173019, 2.58902069e-2, 3.2910386e-4, 7.80473089e-7], np.float32))
SATURATED = np.float32(9)


@helper
def clamp(x: float, low: float, high: float) -> float:
    """Clamp x to [low, high]. NaN stays NaN."""
    x = low if x < low else x
    return high if x > high else x


@Kernel
def clear(rows: int, width: int, values: Floats) -> None:
    for i in range(rows * width):
        values[i] = 0


@helper
def tanh_of(value: np.float32) -> np.float32:
    x = clamp(value, -SATURATED, SATURATED)
    u = x * x
    above = (((P[3] * u + P[2]) * u + P[1]) * u + P[0]) * u + ONE
    below = (((Q[3] * u + Q[2]) * u + Q[1]) * u + Q[0]) * u + ONE
    return x * above / below  # type: ignore[no-any-return]


@helper
def sigmoid_of(x: np.float32) -> np.float32:
    return HALF + HALF * tanh_of(HALF * x)  # type: ignore[no-any-return]


@Kernel
def tanh(rows: int, width: int, values: Floats) -> None:
    for i in range(rows * width):
        values[i] = tanh_of(values[i])


@Kernel
def tanh_backward(rows: int, width: int, outputs: Floats, grad: Floats) -> None:
    for i in range(rows * width):
        grad[i] *= ONE - outputs[i] * outputs[i]


@Kernel
def relu(rows: int, width: int, values: Floats, leak: Floats) -> None:
    slope = leak[0]
    for i in range(rows * width):
        values[i] *= slope if values[i] < ZERO else ONE


@Kernel
def relu_backward(rows: int, width: int, outputs: Floats, grad: Floats, leak: Floats) -> None:
    slope = leak[0]
    for i in range(rows * width):
        grad[i] *= slope if outputs[i] <= ZERO else ONE


@Kernel
def elu(rows: int, width: int, values: Floats) -> None:
    for i in range(rows * width):
        half = tanh_of(HALF * min(values[i], ZERO))  # it gives exp(x) - 1 without a call
        values[i] = (half + half) / (ONE - half) if values[i] < ZERO else values[i]


@Kernel
def elu_backward(rows: int, width: int, outputs: Floats, grad: Floats) -> None:
    for i in range(rows * width):
        grad[i] *= ONE + min(outputs[i], ZERO)


@Kernel
def silu(rows: int, width: int, values: Floats, derivatives: Floats) -> None:
    """x·sigmoid(x). Its output does not give its derivative, so that is kept."""
    for i in range(rows * width):
        x = values[i]
        sigmoid = sigmoid_of(x)
        values[i], derivatives[i] = x * sigmoid, sigmoid * (ONE + x * (ONE - sigmoid))


@Kernel
def silu_backward(rows: int, width: int, derivatives: Floats, grad: Floats) -> None:
    for i in range(rows * width):
        grad[i] *= derivatives[i]


@Kernel
def layer_norm(
    rows: int,
    width: int,
    values: Floats,
    gain: Floats,
    bias: Floats,
    epsilon: Floats,
    standard: Floats,
    scales: Floats,
) -> None:
    """Normalise each row in place, and keep the standardised values and each row's 1 / std."""
    for row in range(rows):
        x, z = at(values, row * width), at(standard, row * width)
        mean = variance = ZERO
        for j in range(width):
            mean += x[j]
        mean /= np.float32(width)
        for j in range(width):
            z[j] = x[j] - mean
            variance += z[j] * z[j]
        scales[row] = scale = ONE / np.sqrt(variance / np.float32(width) + epsilon[0])
        for j in range(width):
            z[j] *= scale
            x[j] = z[j] * gain[j] + bias[j]


@Kernel
def layer_norm_backward(
    rows: int,
    width: int,
    grad: Floats,
    gain: Floats,
    standard: Floats,
    scales: Floats,
    grad_gain: Floats,
    grad_bias: Floats,
) -> None:
    for row in range(rows):
        d, z, scale = at(grad, row * width), at(standard, row * width), scales[row]
        for j in range(width):
            grad_gain[j] += d[j] * z[j]
            grad_bias[j] += d[j]
        mean = along = ZERO
        for j in range(width):
            mean += d[j] * gain[j]
            along += d[j] * gain[j] * z[j]
        mean, along = mean / np.float32(width), along / np.float32(width)
        for j in range(width):
            d[j] = (d[j] * gain[j] - mean - z[j] * along) * scale


@Kernel
def film(rows: int, width: int, channels: int, values: Floats, gates: Floats, out: Floats) -> None:
    """Multiply each channel of each cell by 1 + its gate."""
    for row in range(rows):
        gate = at(gates, row * channels)
        for cell in range(row * width, (row + 1) * width, channels):
            for j in range(channels):
                out[cell + j] = values[cell + j] * (ONE + gate[j])


@Kernel
def film_backward(
    rows: int,
    width: int,
    channels: int,
    values: Floats,
    gates: Floats,
    grad: Floats,
    grad_gates: Floats,
) -> None:
    for row in range(rows):
        gate, grad_gate = at(gates, row * channels), at(grad_gates, row * channels)
        for cell in range(row * width, (row + 1) * width, channels):
            for j in range(channels):
                grad_gate[j] += grad[cell + j] * values[cell + j]
                grad[cell + j] *= ONE + gate[j]


@Kernel
def gather(rows: int, width: int, table: Floats, index: Longs, out: Floats) -> None:
    """out[i] = table[index[i]]."""
    if width == 1:  # beginning an inner loop would take most of the time
        for row in range(rows):
            out[row] = table[index[row]]
        return
    for row in range(rows):
        source, target = at(table, index[row] * width), at(out, row * width)
        for j in range(width):
            target[j] = source[j]


@Kernel
def scatter(rows: int, width: int, table: Floats, index: Longs, values: Floats) -> None:
    """table[index[i]] += values[i], which is the gradient of `gather`."""
    if width == 1:
        for row in range(rows):
            table[index[row]] += values[row]
        return
    for row in range(rows):
        source, target = at(values, row * width), at(table, index[row] * width)
        for j in range(width):
            target[j] += source[j]


@Kernel
def sum_rows(rows: int, width: int, values: Floats, total: Floats) -> None:
    for row in range(rows):
        source = at(values, row * width)
        for j in range(width):
            total[j] += source[j]


@Kernel
def absorb(count: int, total: Floats, part: Floats) -> None:
    """Add `part` to `total`, and clear it."""
    for i in range(count):
        total[i] += part[i]
        part[i] = 0
