"""A dense layer after a ReLU, without the features that are zero throughout a slice.

Most of a picture is background, to which most units do not respond. Such a feature adds nothing,
its weights get no gradient, and the ReLU would pass none back.
"""

import torch

from outrider.fast.kernels import layers
from outrider.fast.kernels.compiling import Floats, Kernel, Longs, at
from outrider.fast.kernels.graph import Graph, Matrix, longs
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Cell, Program, in_parts, offset
from outrider.nets.layers import Linear

PART = 128  # features whose weights stay in the cache together


def on_active_features(graph: Graph, x: Matrix, layer: Linear) -> Matrix:
    rows, most, n, add = x.rows, len(x.values), len(layer.bias), graph.forward.add
    out, active = graph.matrix(rows, n), longs(x.width)
    found, start, k, index = (Cell() for _ in range(4))
    taken, w = torch.empty(most, PART), torch.empty(PART, n)

    def part() -> Program:
        program = Program().add(offset, Cell(active), start, active.itemsize, index.place)
        program.add(take_columns, rows, k, x.width, x.values, index, taken)
        return program.add(layers.gather, k, n, layer.weight, index, w)

    parts = in_parts, 0, found, PART, start.place, k.place
    add(find_active, rows, x.width, x.values, torch.empty(x.width), active, found.place)
    add(layers.gather, rows, n, layer.bias, longs(most).zero_(), out.values)
    add(*parts, part().add(multiply, rows, n, k, taken, k, 1, w, n, 1, out.values, n, out.values))
    if x.grad is not None and out.grad is not None:
        backward, grad_w, zeros = part(), torch.empty_like(w), (torch.zeros(max(n, PART)), 0)
        backward.add(multiply, k, n, rows, taken, 1, k, out.grad, n, 1, *zeros, grad_w)
        backward.add(layers.scatter, k, n, graph.gradients[layer.weight], index, grad_w)
        backward.add(multiply, rows, k, n, out.grad, n, 1, w, 1, n, *zeros, taken)
        graph.back(*parts, backward.add(put_columns, rows, k, x.width, x.grad, index, taken))
        graph.back(layers.sum_rows, rows, n, out.grad, graph.gradients[layer.bias])
    return out


@Kernel
def find_active(
    rows: int, width: int, x: Floats, sums: Floats, active: Longs, found: Longs
) -> None:
    for j in range(width):
        sums[j] = 0
    for row in range(rows):
        features = at(x, row * width)
        for j in range(width):
            sums[j] += features[j]
    count = 0
    for j in range(width):
        active[count] = j
        count += sums[j] != 0
    found[0] = count


@Kernel
def take_columns(rows: int, count: int, width: int, x: Floats, index: Longs, out: Floats) -> None:
    for row in range(rows):
        for j in range(count):
            out[row * count + j] = x[row * width + index[j]]


@Kernel
def put_columns(
    rows: int, count: int, width: int, x: Floats, index: Longs, columns: Floats
) -> None:
    for row in range(rows):
        for j in range(count):
            x[row * width + index[j]] = columns[row * count + j]
