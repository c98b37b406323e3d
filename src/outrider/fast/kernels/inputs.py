"""From frames of the pool, named by number, to the first layer's inputs."""

import numpy as np

from outrider.fast.kernels.compiling import Bytes, Floats, Ints, Kernel, Longs, at, helper
from outrider.fast.kernels.layers import ONE, clamp
from outrider.nets.words import UNUSED
from outrider.spaces.fields import CELL_SIZES

OBJECTS, COLOURS, STATES = CELL_SIZES
CELL_WIDTH = sum(CELL_SIZES)


@Kernel
def choose(
    rows: int,
    start: int,
    length: int,
    order: Longs,
    frame_of: Longs,
    steps: Longs,
    frames: Longs,
    sequences: Longs,
) -> None:
    """List a slice's steps and frames as [time, sequence]. `order` has sequence after sequence."""
    sequences[0] = count = rows // length
    for t in range(length):
        for i in range(count):
            steps[t * count + i] = step = order[start + i * length + t]
            frames[t * count + i] = frame_of[step]


@Kernel
def drop_repeats(rows: int, frames: Longs, distinct: Longs, places: Longs, count: Longs) -> None:
    found = 0
    for row in range(rows):
        place = found - 1
        while place >= 0 and distinct[place] != frames[row]:
            place -= 1
        if place < 0:
            place, distinct[found] = found, frames[row]
            found += 1
        places[row] = place
    count[0] = found


@Kernel
def widen(rows: int, width: int, stored: Bytes, frames: Longs, out: Floats) -> None:
    for row in range(rows):
        for j in range(width):
            out[row * width + j] = stored[frames[row] * width + j]


@Kernel
def normalize(
    rows: int, width: int, values: Floats, mean: Floats, scale: Floats, clip: Floats
) -> None:
    limit = clip[0]
    for row in range(rows):
        x = at(values, row * width)
        for j in range(width):
            x[j] = clamp((x[j] - mean[j]) * scale[j], -limit, limit)


@Kernel
def one_hot(
    rows: int, width: int, stored: Ints, frames: Longs, count: int, sizes: Longs, out: Floats
) -> None:
    """`out` is all zeros before."""
    for row in range(rows):
        offset = row * width
        for j in range(count):
            out[offset + clamp(stored[frames[row] * count + j], 0, sizes[j] - 1)] = 1
            offset += sizes[j]


@helper
def mark_cell(cell: Bytes, area: int, hot: Floats) -> None:
    hot[min(cell[0], OBJECTS - 1)] = hot[OBJECTS + min(cell[area], COLOURS - 1)] = 1
    hot[OBJECTS + COLOURS + min(cell[2 * area], STATES - 1)] = 1


@Kernel
def one_hot_cells(rows: int, area: int, stored: Bytes, frames: Longs, out: Floats) -> None:
    """`out` is all zeros before."""
    for row in range(rows):
        grid = at(stored, frames[row] * 3 * area)
        for i in range(area):
            mark_cell(at(grid, i), area, at(out, (row * area + i) * CELL_WIDTH))


@helper
def _number_of(word: int, vocabulary: Ints, size: int) -> int:
    for i in range(size):
        if vocabulary[i] == word:
            return i + 1
        if vocabulary[i] == UNUSED:
            break
    return 0


@Kernel
def number_words(
    rows: int, length: int, stored: Ints, frames: Longs, vocabulary: Ints, size: int, out: Ints
) -> None:
    """Each row of `out` is how many of a text's words are known, and then their numbers."""
    for row in range(rows):
        text, known = at(stored, frames[row] * length), at(out, row * (length + 1))
        known[0] = 0
        for i in range(length):
            number = _number_of(text[i], vocabulary, size) if text[i] else 0
            if number:
                known[0] += 1
                known[known[0]] = number


@Kernel
def read_words(
    rows: int, width: int, length: int, texts: Ints, words: Floats, positions: Floats, out: Floats
) -> None:
    """`out` is all zeros before."""
    for row in range(rows):
        known, total = at(texts, row * (length + 1)), at(out, row * width)
        scale = ONE / np.sqrt(np.float32(known[0]))
        for i in range(1, known[0] + 1):
            word, position = at(words, known[i] * width), at(positions, i * width)
            for j in range(width):
                total[j] += word[j] * position[j] * scale


@Kernel
def read_words_backward(
    rows: int,
    width: int,
    length: int,
    texts: Ints,
    words: Floats,
    positions: Floats,
    grad: Floats,
    grad_words: Floats,
    grad_positions: Floats,
) -> None:
    for row in range(rows):
        known, d = at(texts, row * (length + 1)), at(grad, row * width)
        scale = ONE / np.sqrt(np.float32(known[0]))
        for i in range(1, known[0] + 1):
            word, position = known[i] * width, i * width
            for j in range(width):
                grad_words[word + j] += d[j] * positions[position + j] * scale
                grad_positions[position + j] += d[j] * words[word + j] * scale
