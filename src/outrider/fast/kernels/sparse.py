"""The product of a picture's features and a dense layer's weights, in shards of the features.

After a ReLU, it leaves out the features that are zero throughout a slice. Most of a picture is
background, to which most units do not respond. Such a feature adds nothing, its weights get no
gradient, and the ReLU would pass none back.
"""

import torch
from torch import Tensor

from outrider.fast.kernels import layers
from outrider.fast.kernels.compiling import Floats, Kernel, Longs, at
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Cell, Part, Program, Rows
from outrider.fast.kernels.team import Team
from outrider.fast.kernels.weights import MOST_SHARDS, spans

FEATURES_A_SHARD, ROWS_A_SUM = 128, 4  # the fewest


class WideProduct:
    """A shard has its own rows of the weights, so it needs no gradient of its own."""

    def __init__(self, rows: Cell, x: Tensor, w: Tensor, is_rectified: bool, team: Team) -> None:
        self.rows, self.x, self.w, self.is_rectified, self.team = rows, x, w, is_rectified, team
        self.shards = [_Shard(span, len(x), w.shape[1]) for span in spans(len(w), FEATURES_A_SHARD)]
        self.zeros = torch.zeros(max(w.shape)), 0

    def forward(self, start: Tensor, ahead: int, out: Tensor) -> Program:
        """out = start + x·w, where `start` is as in `multiply`."""
        rows, (width, n), tasks = self.rows, self.w.shape, [Program() for _ in self.shards]
        for own, task in zip(self.shards, tasks, strict=True):
            k, old = own.count, self.zeros if own.span.start else (start, ahead)
            if self.is_rectified:
                given = rows, width, own.span.start, own.span.stop, self.x
                task.add(find_active, *given, own.product, own.active, k.place)
            task.add(take_columns, rows, k, width, self.x, own.active, own.x)
            task.add(layers.gather, k, n, self.w, own.active, own.w)
            task.add(multiply, rows, n, k, own.x, k, 1, own.w, n, 1, *old, own.product)
        sums = Part.split(0, rows, MOST_SHARDS, ROWS_A_SUM)
        for part in sums:
            part.add(layers.clear, part.count, n, Rows(out))
            for own in self.shards:
                product = own.product[: out.numel()].view_as(out)
                part.add(add, part.count, n, Rows(out), Rows(product))
        return self.team.each(tasks).then(self.team.each(sums))

    def backward(self, grad: Tensor, grad_x: Tensor | None, grad_w: Tensor) -> Program:
        rows, (width, n), tasks = self.rows, self.w.shape, []
        for own in self.shards:
            k, task = own.count, Program()
            if grad_x is not None:
                task.add(multiply, rows, k, n, grad, n, 1, own.w, 1, n, *self.zeros, own.product)
                task.add(add_to_columns, rows, k, width, grad_x, own.active, own.product)
            task.add(multiply, k, n, rows, own.x, 1, k, grad, n, 1, *self.zeros, own.w)
            tasks.append(task.add(layers.scatter, k, n, grad_w, own.active, own.w))
        return self.team.each(tasks)


class _Shard:
    """`count` of its features are `active`. `x` and `w` have only those."""

    def __init__(self, span: slice, rows: int, outputs: int) -> None:
        self.span, self.active = span, torch.arange(span.start, span.stop)
        self.count = Cell(size := len(self.active))
        self.x, self.w = torch.empty(rows, size), torch.empty(size, outputs)
        self.product = torch.empty(rows * max(size, outputs))


@Kernel
def find_active(
    rows: int,
    width: int,
    begin: int,
    end: int,
    x: Floats,
    sums: Floats,
    active: Longs,
    found: Longs,
) -> None:
    for j in range(end - begin):
        sums[j] = 0
    for row in range(rows):
        features = at(x, row * width + begin)
        for j in range(end - begin):
            sums[j] += abs(features[j])
    count = 0
    for j in range(end - begin):
        active[count] = begin + j
        count += sums[j] != 0
    found[0] = count


@Kernel
def take_columns(rows: int, count: int, width: int, x: Floats, index: Longs, out: Floats) -> None:
    for row in range(rows):
        for j in range(count):
            out[row * count + j] = x[row * width + index[j]]


@Kernel
def add_to_columns(
    rows: int, count: int, width: int, x: Floats, index: Longs, columns: Floats
) -> None:
    for row in range(rows):
        for j in range(count):
            x[row * width + index[j]] += columns[row * count + j]


@Kernel
def add(rows: int, width: int, total: Floats, part: Floats) -> None:
    for i in range(rows * width):
        total[i] += part[i]
