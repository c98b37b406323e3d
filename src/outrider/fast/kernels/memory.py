"""A GRU or an LSTM added to a graph, with the equations and the order of gates of torch's cells.

`gates` is x·Wᵢ + bᵢ, for all times at once, and `recurrent` is h·Wₕ + bₕ, time by time. A cell
leaves its activated gates in `gates`, for its backward pass. Its loops are short, and never
write one gate while reading another, since otherwise they would not be vectorised.
"""

import torch
from torch import Tensor, nn

from outrider.fast.kernels import layers
from outrider.fast.kernels.compiling import Bytes, Floats, Kernel, Longs, at
from outrider.fast.kernels.graph import Graph, Matrix
from outrider.fast.kernels.layers import ONE, ZERO, sigmoid_of, tanh_of
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Cell, Part, Program, Rows, offset
from outrider.nets.memory import Memory


def remembered(
    graph: Graph,
    blocks: list[Matrix],
    memory: Memory,
    column: int,
    stride: int,
    next_hidden: Cell | None,
) -> Matrix:
    """Return the memory's output at each step.

    Its state begins at `column` of the source's `hidden`, whose rows are `stride` long. The state
    after each step goes to the same place of any `next_hidden`.
    """
    cell, size, source, rows = memory.cell, memory.size, graph.source, graph.rows
    is_gru, steps = isinstance(cell, nn.GRUCell), graph.steps
    gates = graph.linear(blocks, _transposed(graph, cell.weight_ih), cell.bias_ih)
    out, n, recurrent = graph.matrix(rows, size), gates.width, torch.empty_like(gates.values)
    # The state is h, and for an LSTM also c. Each is kept as it is before and after every step.
    before = torch.empty(memory.carry_size // size, *out.values.shape)
    after = [out.values, *torch.empty_like(before[1:])]
    places = [(size, steps, column + i * size, stride) for i in range(len(after))]

    step, latest = Part(), [Cell() for _ in after]
    for place, state, old in zip(places, latest, before, strict=True):
        graph.forward.add(load_state, graph.sequences, *place, source.hidden, old)
        graph.forward.add(offset, Cell(old), 0, 0, state.place)
        step.add(unless_start, step.count, size, Rows(steps), source.starts, state, Rows(old))
    w = _transposed(graph, cell.weight_hh)
    product = Rows(before[0]), size, 1, w, n, 1, cell.bias_hh, 0, Rows(recurrent)
    step.add(multiply, step.count, n, size, *product)
    kept = Rows(gates.values), Rows(recurrent), Rows(before[-1])
    step.add(gru if is_gru else lstm, step.count, size, *kept, *map(Rows, after))
    for state, new in zip(latest, after, strict=True):
        step.add(offset, step.row_of(new), 0, 0, state.place)
    graph.forward.then(step.repeated(0, rows, graph.sequences))
    for place, new in zip(places, after, strict=True) if next_hidden else ():
        graph.forward.add(store_state, rows, *place, next_hidden or 0, new)
    if gates.grad is None or out.grad is None:
        return out

    grad = torch.empty_like(recurrent) if is_gru else gates.grad  # with respect to `recurrent`
    carried, backward = torch.empty_like(before), Program()  # and to the state, from later steps
    step, done = Part(), Part()
    done.add(offset, rows, done.start, -1, step.start.place)  # from the last time to the first
    done.add(offset, step.start, done.count, -1, step.start.place)
    grads = Rows(out.grad), Rows(gates.grad), Rows(grad) if is_gru else carried[1], carried[0]
    step.add(gru_backward if is_gru else lstm_backward, done.count, size, *kept, *grads)
    factors = Rows(grad), n, 1, cell.weight_hh, size, 1
    step.add(multiply, done.count, size, n, *factors, carried[0], size, carried[0])
    for own in carried:
        backward.add(layers.clear, graph.sequences, size, own)
        step.add(unless_start, done.count, size, Rows(steps), source.starts, own, own)
    backward.then(done.then(step).repeated(0, rows, graph.sequences))
    grad_w = graph.gradient(cell.weight_hh)
    backward.add(multiply, n, size, rows, grad, 1, n, before[0], size, 1, grad_w, size, grad_w)
    graph.back_through(backward.add(layers.sum_rows, rows, n, grad, graph.gradient(cell.bias_hh)))
    return out


def _transposed(graph: Graph, weight: Tensor) -> Tensor:
    return graph.weights.permuted(weight, torch.arange(weight.numel()).view_as(weight).T)


@Kernel
def load_state(
    rows: int, size: int, steps: Longs, column: int, stride: int, hidden: Floats, state: Floats
) -> None:
    for row in range(rows):
        for j in range(size):
            state[row * size + j] = hidden[steps[row] * stride + column + j]


@Kernel
def store_state(
    rows: int, size: int, steps: Longs, column: int, stride: int, hidden: Floats, state: Floats
) -> None:
    for row in range(rows):
        for j in range(size):
            hidden[steps[row] * stride + column + j] = state[row * size + j]


@Kernel
def unless_start(
    rows: int, size: int, steps: Longs, starts: Bytes, values: Floats, out: Floats
) -> None:
    """Copy the values, but clear each row whose step begins an episode."""
    for row in range(rows):
        is_start = starts[steps[row]]
        for i in range(row * size, (row + 1) * size):
            out[i] = ZERO if is_start else values[i]


@Kernel
def gru(rows: int, size: int, gates: Floats, recurrent: Floats, old: Floats, h: Floats) -> None:
    """r, z = σ(gates + recurrent); n = tanh(gates + r·recurrent); h = (1 - z)·n + z·old."""
    for row in range(rows):
        r, past = at(gates, 3 * row * size), at(recurrent, 3 * row * size)
        z, n, own = at(r, size), at(r, 2 * size), row * size
        for j in range(2 * size):
            r[j] = sigmoid_of(r[j] + past[j])
        for j in range(size):
            h[own + j] = n[j] + r[j] * past[2 * size + j]
        for j in range(size):
            n[j] = tanh_of(h[own + j])
        for j in range(size):
            h[own + j] = n[j] + z[j] * (old[own + j] - n[j])


@Kernel
def gru_backward(
    rows: int,
    size: int,
    gates: Floats,
    recurrent: Floats,
    old: Floats,
    grad_out: Floats,
    grad_gates: Floats,
    grad_recurrent: Floats,
    grad_h: Floats,
) -> None:
    """Turn `grad_h` into the gradient that reaches the old state directly."""
    for row in range(rows):
        own, first = row * size, 3 * row * size
        r, z, n = at(gates, first), at(gates, first + size), at(gates, first + 2 * size)
        d, d_past, d_h = at(grad_gates, first), at(grad_recurrent, first), at(grad_h, own)
        for j in range(size):
            d_h[j] += grad_out[own + j]
        for j in range(size):
            d[2 * size + j] = d_h[j] * (ONE - z[j]) * (ONE - n[j] * n[j])
        for j in range(size):
            d_past[size + j] = d_h[j] * (old[own + j] - n[j]) * z[j] * (ONE - z[j])
        for j in range(size):
            d_past[j] = d[2 * size + j] * recurrent[first + 2 * size + j] * r[j] * (ONE - r[j])
        for j in range(2 * size):
            d[j] = d_past[j]
        for j in range(size):
            d_past[2 * size + j] = d[2 * size + j] * r[j]
            d_h[j] *= z[j]


@Kernel
def lstm(
    rows: int, size: int, gates: Floats, recurrent: Floats, old: Floats, h: Floats, c: Floats
) -> None:
    """c = f·old + i·g and h = o·tanh(c). That tanh is left in `recurrent`."""
    for row in range(rows):
        i, past, own = at(gates, 4 * row * size), at(recurrent, 4 * row * size), row * size
        f, g, o = at(i, size), at(i, 2 * size), at(i, 3 * size)
        for j in range(2 * size):
            i[j] = sigmoid_of(i[j] + past[j])
        for j in range(size):
            g[j] = tanh_of(g[j] + past[2 * size + j])
        for j in range(size):
            o[j] = sigmoid_of(o[j] + past[3 * size + j])
        for j in range(size):
            c[own + j] = f[j] * old[own + j] + i[j] * g[j]
        for j in range(size):
            past[j] = tanh_of(c[own + j])
            h[own + j] = o[j] * past[j]


@Kernel
def lstm_backward(
    rows: int,
    size: int,
    gates: Floats,
    recurrent: Floats,
    old: Floats,
    grad_out: Floats,
    grad_gates: Floats,
    grad_c: Floats,
    grad_h: Floats,
) -> None:
    """Turn `grad_c` and `grad_h` into the gradients that reach the old state directly."""
    for row in range(rows):
        own, first = row * size, 4 * row * size
        i, tanh_c, d = at(gates, first), at(recurrent, first), at(grad_gates, first)
        f, g, o = at(i, size), at(i, 2 * size), at(i, 3 * size)
        d_h, d_c = at(grad_h, own), at(grad_c, own)
        for j in range(size):
            d_h[j] += grad_out[own + j]
        for j in range(size):
            d_c[j] += d_h[j] * o[j] * (ONE - tanh_c[j] * tanh_c[j])
        for j in range(size):
            d[j] = d_c[j] * g[j] * i[j] * (ONE - i[j])
        for j in range(size):
            d[size + j] = d_c[j] * old[own + j] * f[j] * (ONE - f[j])
        for j in range(size):
            d[2 * size + j] = d_c[j] * i[j] * (ONE - g[j] * g[j])
        for j in range(size):
            d[3 * size + j] = d_h[j] * tanh_c[j] * o[j] * (ONE - o[j])
        for j in range(size):
            d_c[j], d_h[j] = d_c[j] * f[j], ZERO
