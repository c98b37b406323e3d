"""Observations as flat, named arrays: one field for each leaf of the space."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle
from operator import mul
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError
from outrider.spaces.trees import Path, Space, name_of
from outrider.types import Array

Kind: TypeAlias = Literal["vector", "category", "image", "grid", "text", "mask"]
Layout: TypeAlias = Literal["auto", "chw", "hwc", "grid", "flat"]

MASK = "action_mask"
MAX_WORDS = 64
# A word's hash is a weighted sum of its bytes, which an exported graph can compute too.
WORD = re.compile(rb"[a-z0-9_\x80-\xff]+")
HASHES = 2**31 - 2
BYTE_WEIGHTS = tuple(pow(742_938_285, place + 1, 2**31 - 1) for place in range(32))
CELL_SIZES = (11, 6, 4)  # MiniGrid's objects, colours and states


@dataclass(frozen=True)
class Field:
    """One leaf of an observation, in the form that the pool stores and networks read.

    Images and grids are channels-first, categories count from 0, text is the hashes of its
    words padded with zeros, and a mask is true where an action is legal.
    """

    name: str
    path: Path
    kind: Kind
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    sizes: tuple[int, ...] = ()  # how many values each category or grid channel takes
    starts: tuple[int, ...] = ()
    channels_last: bool = False  # as the environment gives it
    peak: int = 1  # the brightest value of a uint8 image

    @property
    def is_spatial(self) -> bool:
        return self.kind in ("image", "grid")

    @property
    def is_normalizable(self) -> bool:
        return self.kind == "vector" or (self.kind == "image" and self.dtype == np.float32)

    def is_outside(self, categories: Array) -> Array:
        """Which rows of a batch that was read hold a value beyond the space."""
        return np.asarray(((categories < 0) | (categories >= self.sizes)).any(axis=1))

    def read(self, values: Any) -> Array:
        """Copy a batch of this leaf, as an environment gives it, into the stored form."""
        if self.kind == "text":
            hashes = bytearray().join(_hash_words(text, self.shape[0]) for text in values)
            return np.frombuffer(hashes, self.dtype).reshape(-1, *self.shape)
        array = np.asarray(values)
        if self.channels_last:
            array = array.transpose(0, 3, 1, 2)
        if any(self.starts):
            array = array.reshape(len(array), -1) - self.starts
        # A stacked image arrives whole or as its newest frame, so channels are left open.
        shape = (-1, *self.shape[1:]) if self.kind == "image" else self.shape
        return array.astype(self.dtype, order="C").reshape(len(array), *shape)


def field_of(path: Path, space: Space, layout: Layout) -> Field:
    """The field for one leaf of an observation space."""
    name = name_of(path, "observation")
    if isinstance(space, spaces.Text):
        words = min(MAX_WORDS, (space.max_length + 1) // 2)
        return Field(name, path, "text", (max(words, 1),), np.dtype(np.int32))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        sizes, starts = (tuple(np.ravel(each).tolist()) for each in (counts, space.start))
        return Field(name, path, "category", (len(sizes),), np.dtype(np.int32), sizes, starts)
    if isinstance(space, spaces.MultiBinary):
        return Field(name, path, "vector", space.shape, np.dtype(np.uint8))
    if isinstance(space, spaces.Box):
        return _box_field(name, path, space, layout)
    raise UsageError(
        f"{name} is a {type(space).__name__} space, which is not supported. Wrap the environment"
        " so that it gives Box, Discrete, MultiDiscrete, MultiBinary or Text observations."
    )


def guess_layout(space: spaces.Box) -> Layout:
    """How a Box is most likely meant: as an image with channels first or last, or as numbers."""
    shape = space.shape
    if len(shape) == 2 and min(shape) >= (16 if space.dtype == np.uint8 else 36):
        return "chw"
    if len(shape) == 3 and min(shape[:2]) >= 5 and shape[2] < shape[0]:
        return "hwc"
    if len(shape) == 3 and min(shape[1:]) >= 5:
        return "chw"
    return "flat"


def _box_field(name: str, path: Path, space: spaces.Box, layout: Layout) -> Field:
    shape = space.shape
    # Bytes stay bytes. All else becomes float32, which every device has.
    dtype = np.dtype(np.uint8 if space.dtype in (np.uint8, np.bool_) else np.float32)
    if layout == "grid" and len(shape) == 3 and shape[2] == 3 and max(shape) <= 32:
        return Field(name, path, "grid", (3, *shape[:2]), np.dtype(np.uint8), CELL_SIZES, (), True)
    if layout in ("auto", "grid") or (layout != "flat" and len(shape) != 3):
        layout = guess_layout(space)
    if layout == "flat":
        return Field(name, path, "vector", shape or (1,), dtype)
    channels_last = layout == "hwc"
    shape = (shape[2], *shape[:2]) if channels_last else (1, *shape)[-3:]
    peak = max(1, int(space.high.max())) if dtype == np.uint8 else 1
    return Field(name, path, "image", shape, dtype, channels_last=channels_last, peak=peak)


@lru_cache(maxsize=4096)
def _hash_words(text: str | bytes, length: int) -> bytes:
    """Words become positive hashes, so tokenising needs no state and agrees across processes."""
    words = WORD.findall((text if isinstance(text, bytes) else text.encode()).lower())
    hashes = [1 + sum(map(mul, word, cycle(BYTE_WEIGHTS))) % HASHES for word in words[:length]]
    return np.array(hashes + [0] * (length - len(hashes)), np.int32).tobytes()
