"""A `ConvStack` added to a graph: each layer multiplies its distinct windows alone."""

from typing import Any

import torch
from torch import Tensor, nn

from outrider.fast.kernels import layers, windows
from outrider.fast.kernels.graph import Graph, Matrix, longs, reshaped
from outrider.fast.kernels.inputs import CELL_WIDTH
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Cell, Part, Program, Rows, offset
from outrider.nets.convolutions import ConvStack
from outrider.nets.normalizer import Normalizer

# Windows that a shard unfolds together. The most stay in the cache; the fewest are worth a task.
MOST_WINDOWS, FEWEST_WINDOWS = 120, 48


def convolved(
    graph: Graph,
    name: str,
    rows: Cell,
    frames: Tensor,
    stack: ConvStack,
    whitener: Normalizer | None = None,
) -> Matrix:
    """Return channels-last features. The first layer's kernel must be a multiple of its stride."""
    source, forward, convs = graph.source, graph.forward, [*stack.convs]
    first: Any = convs[0]
    field, block = source.fields[name], first.stride[0]
    height, width = field.shape[1] // block, field.shape[2] // block
    most = source.slice * height * width
    codes, numbers, below, firsts = (longs(most) for _ in range(4))
    slots = torch.empty(4 * most, dtype=torch.int32)

    def by_image(places: Tensor) -> Rows:
        return Rows(places[: source.slice * height * width].view(source.slice, -1))

    def numbered() -> Cell:
        found = Cell()
        forward.add(
            windows.number, rows, height * width, codes, slots, numbers, firsts, found.place
        )
        return found

    shape = torch.tensor([source.depth, field.shape[0] // source.depth, *field.shape[1:]])
    pixels = source.stored[name], source.stacks, shape, block
    is_grid, size = field.kind == "grid", block * block * first.in_channels
    assert not is_grid or first.in_channels == CELL_WIDTH
    hashed = *pixels, Rows(frames), int(whitener is not None), by_image(codes)
    forward.then(graph.by_rows(windows.hash_blocks, rows, height * width * size, *hashed))
    found, peak = numbered(), 0 if is_grid else 1 if whitener else field.peak
    table = graph.zeros(found, size, most) if is_grid else graph.matrix(found, size, most, True)
    blocks = Rows(firsts), Rows(table.values)
    forward.then(graph.by_rows(windows.list_blocks, found, size, *pixels, frames, peak, *blocks))
    if whitener is not None:
        given = shape, block, whitener.mean, whitener.scale, float(whitener.clip), *blocks
        forward.then(graph.by_rows(windows.whiten_blocks, found, size, *given))

    conv: Any
    for conv in convs:
        side, stride = (pair[0] // block for pair in (conv.kernel_size, conv.stride))
        # The order of a window's numbers: its row and column, then the layout of each part.
        places = torch.arange(conv.weight.numel()).view(
            *conv.weight.shape[:2], side, block, side, -1
        )
        order = places.permute(2, 4, *((3, 5, 1) if is_grid else (1, 3, 5)), 0).flatten(0, -2)
        below, numbers = numbers, below
        scan, images = (height, width, side, stride), by_image(below)
        height, width, area = (height - side) // stride + 1, (width - side) // stride + 1, side**2
        scanned = *scan, images, by_image(codes)
        forward.then(graph.by_rows(windows.hash_windows, rows, height * width * area, *scanned))
        found, listed = numbered(), longs(source.slice * height * width * area).view(-1, area)
        listing = *scan, below, Rows(firsts), Rows(listed)
        forward.then(graph.by_rows(windows.list_windows, found, area, *listing))
        weight = graph.weights.permuted(conv.weight, order)
        table, block = _layer(graph, table, found, listed, weight, conv.bias), 1
        graph.activate(table, nn.ReLU, stack.leak)

    placed = Cell()
    forward.add(offset, 0, rows, height * width, placed.place)
    features = graph.gather(table, placed, numbers[: source.slice * height * width])
    return reshaped(features, rows, height * width * table.width)


def _layer(
    graph: Graph, table: Matrix, rows: Cell, listed: Tensor, w: Tensor, bias: Tensor
) -> Matrix:
    """Add one convolution. Its backward pass unfolds again, which is quicker than storing."""
    (k, n), out = w.shape, graph.matrix(rows, len(bias), len(listed))
    scratch = torch.empty(graph.shards, MOST_WINDOWS, k)

    def unfolding(turn: Part) -> list[tuple[Part, Cell, Tensor]]:
        shards = Part.split(turn.start, turn.count, graph.shards, FEWEST_WINDOWS)
        made = [(shard, Cell(), own) for shard, own in zip(shards, scratch, strict=True)]
        for shard, pieces, unfolded in made:
            shard.add(offset, 0, shard.count, listed.shape[1], pieces.place)
            shard.add(layers.gather, pieces, table.width, table.values, Rows(listed), unfolded)
        return made

    def in_turns(turn: Part) -> Program:
        return turn.repeated(0, rows, graph.shards * MOST_WINDOWS)

    turn = Part()
    tasks = [
        shard.add(multiply, shard.count, n, k, unfolded, k, 1, w, n, 1, bias, 0, Rows(out.values))
        for shard, _, unfolded in unfolding(turn)
    ]
    graph.forward.then(in_turns(turn.then(graph.team.each(tasks))))
    if out.grad is None:
        return out

    grad, zeros, tasks, folding = Rows(out.grad), torch.zeros(k), [], Program()
    for shard, pieces, unfolded in unfolding(turn := Part()):
        count, grad_w = shard.count, graph.gradient(w)
        shard.add(layers.sum_rows, count, n, grad, graph.gradient(bias))
        tasks.append(
            shard.add(multiply, k, n, count, unfolded, 1, k, grad, n, 1, grad_w, n, grad_w)
        )
        if table.grad is not None:  # shards would add to the same rows, so this waits for all
            shard.add(multiply, count, k, n, grad, n, 1, w, 1, n, zeros, 0, unfolded)
            index = shard.row_of(listed)
            folding.add(layers.scatter, pieces, table.width, table.grad, index, unfolded)
    graph.back_through(in_turns(turn.then(graph.team.each(tasks)).then(folding)))
    return out
