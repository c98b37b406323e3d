"""A `ConvStack` added to a graph: each layer multiplies its distinct windows alone."""

from typing import Any

import torch
from torch import Tensor, nn

from outrider.fast.kernels import layers, windows
from outrider.fast.kernels.graph import Graph, Matrix, longs, reshaped
from outrider.fast.kernels.inputs import CELL_WIDTH
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Cell, Program, in_parts, offset
from outrider.nets.convolutions import ConvStack

PART = 192  # windows that are unfolded together, so that they stay in the cache


def convolved(graph: Graph, name: str, rows: Cell, frames: Tensor, stack: ConvStack) -> Matrix:
    """Return channels-last features. The first layer's kernel must be a multiple of its stride."""
    source, add, convs = graph.source, graph.forward.add, [*stack.convs]
    first: Any = convs[0]
    field, block = source.fields[name], first.stride[0]
    shape = torch.tensor([source.depth, field.shape[0] // source.depth, *field.shape[1:]])
    height, width = field.shape[1] // block, field.shape[2] // block
    most = source.slice * height * width
    codes, numbers, below, firsts = (longs(most) for _ in range(4))
    slots = torch.empty(4 * most, dtype=torch.int32)

    pixels, found = (source.stored[name], source.stacks, frames, shape, block), Cell()
    add(windows.hash_blocks, rows, *pixels, codes)
    add(windows.number, rows, height * width, codes, slots, numbers, firsts, found.place)
    is_grid, size = field.kind == "grid", block * block * first.in_channels
    assert not is_grid or first.in_channels == CELL_WIDTH
    table = graph.zeros(found, size, most) if is_grid else graph.matrix(found, size, most, True)
    add(windows.list_blocks, found, *pixels, firsts, 0 if is_grid else field.peak, table.values)

    conv: Any
    for conv in convs:
        side, stride = (pair[0] // block for pair in (conv.kernel_size, conv.stride))
        # The order of a window's numbers: its row and column, then the layout of each part.
        places = torch.arange(conv.weight.numel()).view(
            *conv.weight.shape[:2], side, block, side, -1
        )
        order = places.permute(2, 4, *((3, 5, 1) if is_grid else (1, 3, 5)), 0).flatten()
        below, numbers, found = numbers, below, Cell()
        scan = height, width, side, stride, below
        height, width = (height - side) // stride + 1, (width - side) // stride + 1
        listed = longs(source.slice * height * width * side * side).view(-1, side * side)
        add(windows.hash_windows, rows, *scan, codes)
        add(windows.number, rows, height * width, codes, slots, numbers, firsts, found.place)
        add(windows.list_windows, found, *scan, firsts, listed)
        table, block = _layer(graph, table, found, listed, conv, order), 1
        graph.activate(table, nn.ReLU)

    placed = Cell()
    add(offset, 0, rows, height * width, placed.place)
    features = graph.gather(table, placed, numbers[: source.slice * height * width])
    return reshaped(features, rows, height * width * table.width)


def _layer(
    graph: Graph, table: Matrix, rows: Cell, listed: Tensor, conv: Any, order: Tensor
) -> Matrix:
    """Add one convolution. Its backward pass unfolds again, which is quicker than storing."""
    n, k = conv.out_channels, listed.shape[1] * table.width
    out, unfolded, w = graph.matrix(rows, n, len(listed)), torch.empty(PART, k), torch.empty(k, n)
    graph.before.add(layers.gather, len(order), 1, conv.weight, order, w)
    start, count, pieces, index, outputs_at = (Cell() for _ in range(5))

    def unfolding(outputs: Tensor) -> Program:
        part = Program().add(offset, 0, count, listed.shape[1], pieces.place)
        part.add(offset, Cell(listed), start, listed[0].nbytes, index.place)
        part.add(offset, Cell(outputs), start, outputs[0].nbytes, outputs_at.place)
        return part.add(layers.gather, pieces, table.width, table.values, index, unfolded)

    parts = in_parts, 0, rows, PART, start.place, count.place
    forward = unfolding(out.values).add(
        multiply, count, n, k, unfolded, k, 1, w, n, 1, conv.bias, 0, outputs_at
    )
    graph.forward.add(*parts, forward)
    if out.grad is not None:
        grad_w, backward = torch.zeros(k, n), unfolding(out.grad)
        backward.add(multiply, k, n, count, unfolded, 1, k, outputs_at, n, 1, grad_w, n, grad_w)
        if table.grad is not None:
            backward.add(
                multiply, count, k, n, outputs_at, n, 1, w, 1, n, torch.zeros(k), 0, unfolded
            )
            backward.add(layers.scatter, pieces, table.width, table.grad, index, unfolded)
        graph.back(*parts, backward)
        graph.back(layers.sum_rows, rows, n, out.grad, graph.gradients[conv.bias])
        graph.after.add(layers.scatter, len(order), 1, graph.gradients[conv.weight], order, grad_w)
        graph.after.add(layers.clear, k, n, grad_w)
    return out
