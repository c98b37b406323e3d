"""Numbering the distinct windows of some images, layer by layer, so that each is convolved once.

The first windows are blocks of pixels, and later ones are of the last layer's numbers. As in the
pool, a 64-bit hash stands for the contents. `firsts` has the place where each number first came.
"""

import numpy as np

from outrider.fast.kernels.compiling import Bytes, Floats, Ints, Kernel, Longs, at, helper, word_at
from outrider.fast.kernels.inputs import CELL_WIDTH, mark_cell
from outrider.fast.kernels.layers import clamp

MIX = -0x61C8864680B583EB


@helper
def _mixed(code: int, value: int) -> int:
    code = (code ^ value) * MIX
    return code ^ (code >> 32 & 0xFFFFFFFF)


@helper
def _plane(stored: Bytes, stacks: Longs, frame: int, channel: int, shape: Longs) -> Bytes:
    """`shape` is a stack's depth, then one frame's channels, height and width."""
    depth, channels = shape[0], shape[1]
    if depth > 1:
        frame = stacks[frame * depth + channel // channels]
    return at(stored, (frame * channels + channel % channels) * shape[2] * shape[3])


@Kernel
def hash_blocks(
    rows: int,
    stored: Bytes,
    stacks: Longs,
    shape: Longs,
    side: int,
    frames: Longs,
    by_place: int,
    codes: Longs,
) -> None:
    """With `by_place`, equal pixels in two places of an image are different blocks."""
    width, down, across = shape[3], shape[2] // side, shape[3] // side
    for row in range(rows):
        own = at(codes, row * down * across)
        for i in range(down * across):
            own[i] = MIX * (1 + by_place * i)
        for channel in range(shape[0] * shape[1]):
            plane = _plane(stored, stacks, frames[row], channel, shape)
            if side == 1:
                for i in range(down * across):
                    own[i] = _mixed(own[i], np.int64(plane[i]))
                continue
            for y in range(down * side):
                line, code = at(plane, y * width), at(own, y // side * across)
                if side == 4:
                    for x in range(across):
                        code[x] = _mixed(code[x], word_at(line, x))
                else:
                    for j in range(side):
                        for x in range(across):
                            code[x] = _mixed(code[x], np.int64(line[x * side + j]))


@Kernel
def hash_windows(
    rows: int, height: int, width: int, side: int, stride: int, numbers: Longs, codes: Longs
) -> None:
    for row in range(rows):
        for y in range(0, height - side + 1, stride):
            for x in range(0, width - side + 1, stride):
                corner, code = at(numbers, (row * height + y) * width + x), MIX
                for i in range(side):
                    for j in range(side):
                        code = _mixed(code, corner[i * width + j])
                codes[0], codes = code, at(codes, 1)


@Kernel
def number(
    rows: int, area: int, codes: Longs, slots: Ints, numbers: Longs, firsts: Longs, found: Longs
) -> None:
    """`slots` is scratch space, of four times the places."""
    size, count = 2, 0
    while size < 2 * rows * area:
        size *= 2
    for slot in range(size):
        slots[slot] = -1
    for place in range(rows * area):
        slot = codes[place] & size - 1
        while slots[slot] >= 0 and codes[firsts[slots[slot]]] != codes[place]:
            slot = slot + 1 & size - 1
        if slots[slot] < 0:
            slots[slot], firsts[count] = count, place
            count += 1
        numbers[place] = slots[slot]
    found[0] = count


@Kernel
def list_blocks(
    count: int,
    stored: Bytes,
    stacks: Longs,
    shape: Longs,
    side: int,
    frames: Longs,
    peak: int,
    firsts: Longs,
    out: Floats,
) -> None:
    """Each as [channels, side, side] floats; or, if `peak` is 0, [side, side] one-hot cells."""
    width, across, area = shape[3], shape[3] // side, (shape[2] // side) * (shape[3] // side)
    for block in range(count):
        frame, place = frames[firsts[block] // area], firsts[block] % area
        corner = (place // across * width + place % across) * side
        for channel in range(shape[0] * shape[1] if peak else 1):
            pixels = at(_plane(stored, stacks, frame, channel, shape), corner)
            for y in range(side):
                for x in range(side):
                    if peak:
                        out[x] = np.float32(pixels[y * width + x]) / np.float32(peak)
                    else:
                        mark_cell(
                            at(pixels, y * width + x), shape[2] * width, at(out, x * CELL_WIDTH)
                        )
                out = at(out, side if peak else side * CELL_WIDTH)


@Kernel
def whiten_blocks(
    count: int,
    shape: Longs,
    side: int,
    mean: Floats,
    scale: Floats,
    clip: Floats,
    firsts: Longs,
    values: Floats,
) -> None:
    """Normalise listed blocks of single frames, by each pixel's own statistics."""
    width, across, area = shape[3], shape[3] // side, (shape[2] // side) * (shape[3] // side)
    for block in range(count):
        down, on = divmod(firsts[block] % area, across)
        for channel in range(shape[1]):
            for y in range(side):
                line = (channel * shape[2] + down * side + y) * width + on * side
                for x in range(side):
                    standard = (values[x] - mean[line + x]) * scale[line + x]
                    values[x] = clamp(standard, -clip[0], clip[0])
                values = at(values, side)


@Kernel
def list_windows(
    count: int,
    height: int,
    width: int,
    side: int,
    stride: int,
    numbers: Longs,
    firsts: Longs,
    out: Longs,
) -> None:
    """Each window as its [side, side] numbers."""
    down, across = (height - side) // stride + 1, (width - side) // stride + 1
    for window in range(count):
        row, place = divmod(firsts[window], down * across)
        y, x = divmod(place, across)
        corner = at(numbers, (row * height + y * stride) * width + x * stride)
        for i in range(side):
            for j in range(side):
                out[(window * side + i) * side + j] = corner[i * width + j]
