"""Convolving each distinct patch of a batch once.

Games draw the same few tiles and sprites again and again. So number the distinct blocks of
pixels, then the distinct windows of those numbers, layer by layer. A convolution becomes a
gather and one matrix product over the distinct windows, with the same result and gradients.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrider.fast.windows import number_windows, sum_rows
from outrider.nets.convolutions import ConvStack
from outrider.types import Array

MAX_DISTINCT_BLOCKS = 0.25
MAX_DISTINCT_WINDOWS = 0.6  # above this share, a dense convolution is quicker


class SharedPatchStack(ConvStack):
    def forward(self, images: Tensor) -> Tensor:
        return self.convolve(*convolve_distinct(images, self))


def convolve_distinct(images: Tensor, stack: ConvStack) -> tuple[Tensor, int]:
    """Apply the leading convolutions for which sharing pays.

    Returns channels-last features, and how many convolutions they have been through.
    """
    done, floats = 0, stack.floats
    weight: Tensor
    table: Tensor
    numbers: Array
    for conv in stack.convs:
        assert isinstance(conv, nn.Conv2d) and conv.bias is not None
        kernel, stride, weight = conv.kernel_size[0], conv.stride[0], conv.weight
        if not done:
            # A large first patch is a window of stride × stride blocks; a small one is a block.
            side = stride if stride > 1 else kernel
            numbers, blocks = _number_blocks(images, side, stride)
            if not len(blocks):
                break
            table = floats(blocks.permute(0, 2, 3, 1)).flatten(1)
            weight = weight.view(*weight.shape[:2], -1, side, kernel // side, side)
            weight, kernel, stride = weight.permute(0, 2, 4, 3, 5, 1), kernel // side, 1
        if kernel > 1:
            outputs, windows = number_windows(
                numbers[:, None], kernel, kernel, stride, stride, MAX_DISTINCT_WINDOWS
            )
            if not len(windows):
                break
            numbers, table = outputs, _gather(table, windows).flatten(1)
        weight = weight.permute(0, 2, 3, 1) if done else weight
        table = stack.activate(torch.addmm(conv.bias, table, weight.flatten(1).T))
        done += 1
    return (_gather(table, numbers) if done else floats(images.permute(0, 2, 3, 1))), done


def _number_blocks(images: Tensor, side: int, stride: int) -> tuple[Array, Tensor]:
    """Number the distinct blocks. Their bits are compared in the widest words that fit a row."""
    pixels = np.ascontiguousarray(images.numpy()[..., : images.shape[3] // stride * stride])
    words = pixels.view(np.int32 if stride * pixels.itemsize % 4 == 0 else np.uint8)
    width, across = (length * pixels.itemsize // words.itemsize for length in (side, stride))
    numbers, blocks = number_windows(words, side, width, stride, across, MAX_DISTINCT_BLOCKS)
    shape = (len(blocks), images.shape[1], side, side)
    return numbers, torch.from_numpy(blocks.view(pixels.dtype).reshape(shape))


def _gather(table: Tensor, numbers: Array) -> Tensor:
    if table.requires_grad:
        rows: Tensor = _Gather.apply(table, numbers.ravel())  # type: ignore[no-untyped-call]
    else:  # without the cost of a Function, or of waking torch's threads
        rows = torch.from_numpy(table.numpy().take(numbers.ravel(), axis=0))
    return rows.view(*numbers.shape, -1)


class _Gather(torch.autograd.Function):
    """`table[numbers]`, with a backward pass several times quicker than torch's."""

    @staticmethod
    def forward(context: Any, table: Tensor, numbers: Array) -> Tensor:
        context.numbers, context.count = numbers, len(table)
        return table.index_select(0, torch.from_numpy(numbers))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        rows = gradients[0].contiguous().numpy()
        return torch.from_numpy(sum_rows(rows, context.numbers, context.count)), None
