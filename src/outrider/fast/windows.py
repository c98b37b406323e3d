"""The two compiled loops behind shared patches."""

import numpy as np

from outrider.fast.caching import cached_njit
from outrider.types import Array

MIX = np.uint64(0x9E3779B97F4A7C15)


@cached_njit
def number_windows(
    words: Array, height: int, width: int, down: int, across: int, limit: float
) -> tuple[Array, Array]:
    """Number the distinct windows of [batch, C, H, W] integers, in order of appearance.

    Returns each position's number, [batch, H', W'], and the distinct windows, [n, C·height·width].
    Returns no windows if more than the share `limit` are distinct.
    """
    batch, channels = words.shape[:2]
    rows, columns = (words.shape[2] - height) // down + 1, (words.shape[3] - width) // across + 1
    numbers = np.empty((batch, rows, columns), np.int32)
    most, size = int(limit * numbers.size), channels * height * width
    windows = np.empty((most + 1, size), words.dtype)
    bits = int(np.log2(most + 1)) + 2
    table = np.zeros(1 << bits, np.int32)  # open addressing; holds a window's number plus one
    flat = words.ravel()
    offsets = np.empty(size, np.uint64)
    for k in range(size):
        channel, y, x = k // (height * width), k // width % height, k % width
        offsets[k] = (channel * words.shape[2] + y) * words.shape[3] + x
    count = 0
    for b in range(batch):
        for i in range(rows):
            for j in range(columns):
                corner = np.uint64(
                    (b * channels * words.shape[2] + i * down) * words.shape[3] + j * across
                )
                code = np.uint64(0)
                for k in range(size):
                    word = flat[corner + offsets[k]]
                    windows[count, k] = word
                    code += (np.uint64(word) + offsets[k] * MIX) * (
                        np.uint64(word) * MIX + offsets[k]
                    )
                slot = ((code ^ code >> np.uint64(32)) * MIX) >> np.uint64(64 - bits)
                while table[slot]:
                    known, equal = table[slot] - 1, True
                    for k in range(size):
                        equal &= windows[known, k] == windows[count, k]
                    if equal:
                        break
                    slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
                if not table[slot]:
                    if count == most:
                        return numbers, windows[:0]
                    count += 1
                    table[slot] = count
                numbers[b, i, j] = table[slot] - 1
    return numbers, windows[:count]


@cached_njit
def sum_rows(values: Array, numbers: Array, count: int) -> Array:
    """Row n of the result is the sum of the rows of `values` that have the number n."""
    sums = np.zeros((count, values.shape[1]), values.dtype)
    for row in range(len(numbers)):
        target, source = sums[numbers[row]], values[row]
        for k in range(len(source)):
            target[k] += source[k]
    return sums
