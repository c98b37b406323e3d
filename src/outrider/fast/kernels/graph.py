"""A network's layers as two programs, forward and backward, on the modules' own weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from outrider.fast.kernels import inputs, layers
from outrider.fast.kernels.compiling import Kernel
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Argument, Cell, Part, Program, Rows, in_parts
from outrider.fast.kernels.sparse import FEATURES_A_SHARD, WideProduct
from outrider.fast.kernels.team import ALONE, Team
from outrider.fast.kernels.weights import MOST_SHARDS, Weights
from outrider.nets.convolutions import is_picture
from outrider.nets.layers import Linear
from outrider.rollout.frames import FrameBuffer
from outrider.spaces.fields import Field
from outrider.spaces.spaces import Spaces
from outrider.types import Array

SLICE = 128  # steps that go through the layers together, so that they stay in the cache
NUMBERS_A_SHARD = 8192  # the fewest that are worth a task, in a layer without weights
ACTIVATIONS = {
    nn.Tanh: (layers.tanh, layers.tanh_backward),
    nn.ReLU: (layers.relu, layers.relu_backward),
    nn.SiLU: (layers.silu, layers.silu_backward),
    nn.ELU: (layers.elu, layers.elu_backward),
}


@dataclass
class Matrix:
    rows: Cell
    width: int
    values: Tensor
    grad: Tensor | None  # of the loss with respect to `values`; None for inputs, and when acting
    is_rectified: bool = False  # where a value is 0, so is the gradient that it passes back


class Source:
    """Where programs find their steps: `order` lists them, and `frame_of` has each one's frame.

    With stacks of `depth` frames, that is a row of `stacks`. With memory, `order` has sequences of
    `length` steps, and `starts` and `hidden` have a row for each step.
    """

    def __init__(self, fields: Sequence[Field], depth: int = 1, length: int = 1) -> None:
        self.fields, self.depth = {field.name: field for field in fields}, depth
        self.order, self.frame_of, self.stacks = Cell(), Cell(), Cell()
        self.stored = {name: Cell() for name in self.fields}
        self.recurs = any(field.is_spatial for field in fields)  # whole observations, often
        self.length, self.starts, self.hidden = length, Cell(), Cell()
        self.has_pictures = any(map(is_picture, fields))
        rows = SLICE * (2 if self.has_pictures else 1)  # more share more windows
        self.slice = max(rows // length, 1) * length

    @classmethod
    def of(cls, spaces: Spaces, length: int = 1) -> Self:
        return cls(spaces.stored_fields, spaces.frame_stack, length)

    def read(
        self, pool: FrameBuffer, order: Array, stacks: Array, rows: Array | None = None
    ) -> None:
        """Point at these steps. `rows` may map steps with equal stacks to one row of `stacks`."""
        rows = np.arange(stacks.size // self.depth) if rows is None else rows
        self.order.set(order)
        self.stacks.set(stacks)
        self.frame_of.set(stacks if self.depth == 1 else rows)
        self.follow(pool)

    def follow(self, pool: FrameBuffer) -> None:
        """Point at the buffer's arrays again, since they move when it grows."""
        for name, cell in self.stored.items():
            if cell.kept is not pool.arrays[name]:
                cell.set(pool.arrays[name])


class Graph:
    """Of one slice: `rows` steps of the source, from `start`, in so many `sequences`.

    With pictures, each large layer is split into `shards`, which the team runs.
    """

    def __init__(self, source: Source, weights: Weights, team: Team = ALONE) -> None:
        self.source, self.weights, self.team = source, weights, team
        self.learns, self.gradient = bool(weights.totals), weights.new_gradient
        self.shards = MOST_SHARDS if source.has_pictures else 1
        self.forward, self.backward = Program(), Program()
        self.start, self.rows, self.sequences = Cell(), Cell(), Cell()
        self.steps, self.frames = longs(source.slice), longs(source.slice)
        lists = source.order, source.frame_of, self.steps, self.frames, self.sequences.place
        self.forward.add(inputs.choose, self.rows, self.start, source.length, *lists)

    def in_slices(self, first: Cell, count: Cell) -> Program:
        parts = first, count, self.source.slice, self.start.place, self.rows.place
        return Program().add(in_parts, *parts, self.forward.then(self.backward))

    def back(self, kernel: Kernel, *arguments: Any) -> None:
        """Add a call to the backward pass, in which calls that are added later run earlier."""
        if self.learns:
            self.back_through(Program().add(kernel, *arguments))

    def back_through(self, program: Program) -> None:
        self.backward = program.then(self.backward)

    def by_rows(self, kernel: Kernel, rows: Cell, width: int, *arguments: Argument) -> Program:
        """Return a call of a kernel that treats each row of about `width` numbers on its own."""
        least = max(1, NUMBERS_A_SHARD // width)
        most = min(len(each.tensor) for each in arguments if isinstance(each, Rows))
        if (count := min(self.shards, most // least)) <= 1:
            whole = (each.tensor if isinstance(each, Rows) else each for each in arguments)
            return Program().add(kernel, rows, *whole)
        parts = Part.split(0, rows, count, least)
        return self.team.each([part.add(kernel, part.count, *arguments) for part in parts])

    def matrix(self, rows: Cell, width: int, most: int = 0, is_input: bool = False) -> Matrix:
        most = most or self.source.slice
        grad = torch.empty(most, width) if self.learns and not is_input else None
        if grad is not None:
            self.forward.then(self.by_rows(layers.clear, rows, width, width, Rows(grad)))
        return Matrix(rows, width, torch.empty(most, width), grad)

    def zeros(self, rows: Cell, width: int, most: int = 0, is_input: bool = True) -> Matrix:
        made = self.matrix(rows, width, most, is_input)
        self.forward.add(layers.clear, rows, width, made.values)
        return made

    def dense(self, blocks: list[Matrix], sequence: Iterable[nn.Module]) -> list[Matrix]:
        for layer in sequence:
            if isinstance(layer, Linear):
                blocks = [self.linear(blocks, layer.weight, layer.bias)]
            elif isinstance(layer, nn.LayerNorm):
                self._layer_norm(blocks[0], layer)
            else:
                self.activate(blocks[0], type(layer))
        return blocks

    def flat(self, name: str, rows: Cell, frames: Tensor, width: int, normalizer: Any) -> Matrix:
        field, stored, add = self.source.fields[name], self.source.stored[name], self.forward.add
        x = self.zeros(rows, width) if field.sizes else self.matrix(rows, width, is_input=True)
        if field.kind == "grid":
            add(inputs.one_hot_cells, rows, width // inputs.CELL_WIDTH, stored, frames, x.values)
        elif field.kind == "category":
            sizes = torch.tensor(field.sizes)
            add(inputs.one_hot, rows, width, stored, frames, len(sizes), sizes, x.values)
        else:
            kernel = layers.gather if field.dtype.kind == "f" else inputs.widen
            add(kernel, rows, width, stored, frames, x.values)
        if normalizer is not None:
            statistics = normalizer.mean, normalizer.scale, float(normalizer.clip)
            add(inputs.normalize, rows, width, x.values, *statistics)
        return x

    def linear(self, blocks: list[Matrix], weight: Tensor, bias: Tensor) -> Matrix:
        rows, n, grad_weight = blocks[0].rows, len(bias), self.gradient(weight)
        out, first = self.matrix(rows, n, len(blocks[0].values)), 0
        self.back(layers.sum_rows, rows, n, out.grad, self.gradient(bias))
        for x in blocks:
            k, block = x.width, slice(first, first + x.width)
            w, grad_w = weight.detach()[block], grad_weight[block]
            start: tuple[Tensor, int] = (out.values, n) if first else (bias, 0)
            first += k
            if self.shards > 1 and k >= 2 * FEATURES_A_SHARD:
                product = WideProduct(rows, x.values, w, x.is_rectified, self.team)
                self.forward.then(product.forward(*start, out.values))
                if out.grad is not None:
                    self.back_through(product.backward(out.grad, x.grad, grad_w))
                continue
            self.forward.add(multiply, rows, n, k, x.values, k, 1, w, n, 1, *start, out.values)
            self.back(multiply, k, n, rows, x.values, 1, k, out.grad, n, 1, grad_w, n, grad_w)
            if x.grad is not None:
                self.back(multiply, rows, k, n, out.grad, n, 1, w, 1, n, x.grad, k, x.grad)
        return out

    def activate(self, x: Matrix, kind: Any, leak: float = 0.0) -> None:
        (forward, backward), shape = ACTIVATIONS[kind], (x.rows, x.width, x.width)
        kept = [x.values, torch.empty_like(x.values)] if kind is nn.SiLU else [x.values]
        settings = [float(leak)] if kind is nn.ReLU else []
        self.forward.then(self.by_rows(forward, *shape, *map(Rows, kept), *settings))
        if x.grad is not None:
            self.back_through(
                self.by_rows(backward, *shape, Rows(kept[-1]), Rows(x.grad), *settings)
            )
        x.is_rectified = kind is nn.ReLU and not leak

    def _layer_norm(self, x: Matrix, layer: nn.LayerNorm) -> None:
        shape, gain, bias = (x.rows, x.width), layer.weight, layer.bias
        kept = torch.empty_like(x.values), torch.empty(len(x.values))
        self.forward.add(layers.layer_norm, *shape, x.values, gain, bias, layer.eps, *kept)
        gradients = self.gradient(gain), self.gradient(bias)
        self.back(layers.layer_norm_backward, *shape, x.grad, gain, *kept, *gradients)

    def gather(self, table: Matrix, rows: Cell, index: Tensor) -> Matrix:
        out, width = self.matrix(rows, table.width, len(index), table.grad is None), table.width
        given = width, table.values, Rows(index), Rows(out.values)
        self.forward.then(self.by_rows(layers.gather, rows, width, *given))
        if table.grad is not None:
            self.back(layers.scatter, rows, width, table.grad, index, out.grad)
        out.is_rectified = table.is_rectified
        return out


def reshaped(x: Matrix, rows: Cell, width: int) -> Matrix:
    grad = None if x.grad is None else x.grad.view(-1, width)
    return Matrix(rows, width, x.values.view(-1, width), grad, x.is_rectified)


def longs(count: int) -> Tensor:
    return torch.empty(count, dtype=torch.int64)
