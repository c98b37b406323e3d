"""Observations as flat, named arrays: one field for each leaf of the space."""

import math
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from functools import partial
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError
from outrider.spaces.trees import Path, Space, name_of
from outrider.spaces.words import MAX_TOKENS, Split
from outrider.types import Array

Kind: TypeAlias = Literal["vector", "category", "image", "grid", "text", "mask"]
Layout: TypeAlias = Literal["auto", "chw", "hwc", "grid", "flat"]

MASK = "action_mask"
CELL_SIZES = (11, 6, 4)  # MiniGrid's objects, colours and states
CAMERA_SIDE = 64  # pixels. A smaller plane of floats is more likely a table than an image


class Reading(TypedDict, total=False):
    """How one leaf is read. An agent's weights depend on it, so it is saved with them."""

    layout: Layout
    dtype: str  # in which a Box is stored
    peak: int
    offset: Array
    split: Split
    ignores_case: bool
    length: int  # of a text, in tokens
    casts: bool


@dataclass(frozen=True)
class Field:
    """One leaf of an observation, in the form that a rollout stores and networks read.

    Images and grids are channels-first, categories count from 0, text is the hashes of its
    tokens padded with zeros, and a mask is true where an action is legal.
    """

    name: str
    path: Path
    kind: Kind
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    sizes: tuple[int, ...] = ()  # how many values each category or grid channel takes
    starts: tuple[int, ...] = ()  # of the categories; empty if all count from 0
    channels_last: bool = False  # as the environment gives it
    peak: int = 1  # the brightest value of a uint8 image
    declared: tuple[int, ...] = ()  # the shape of its space
    offset: Array | None = attribute(default=None, compare=False)  # subtracted before rounding
    split: Split = "tokens"
    ignores_case: bool = False
    casts: bool = False  # any reshape or cast is accepted, even one that changes the values

    @property
    def title(self) -> str:
        return f"observation {self.name!r}" if self.path else self.name

    @property
    def options(self) -> str:
        """The values that its categories can take, for a message."""
        ranges = zip(self.starts or [0] * len(self.sizes), self.sizes[:8], strict=False)
        text = ", ".join(f"{start} to {start + size - 1}" for start, size in ranges)
        return f"the whole numbers {text}{', …' * (len(self.sizes) > 8)}"

    @property
    def is_spatial(self) -> bool:
        return self.kind in ("image", "grid")

    @property
    def is_normalizable(self) -> bool:
        return self.kind == "vector" or (self.kind == "image" and self.dtype == np.float32)

    def is_invalid(self, batch: Array) -> Array | None:
        """Return which rows are not finite or outside their categories, or None if none is."""
        if self.dtype.kind == "f":
            valid = np.isfinite(batch)
        elif self.kind == "category":
            valid = (batch >= 0) & (batch < self.sizes)
        else:
            return None
        if np.count_nonzero(valid) == valid.size:  # quicker than all()
            return None
        return np.asarray(~valid.reshape(len(batch), -1).all(axis=1))

    def complaint(self, row: Array, where: str = "") -> str:
        """Return a message that says what is wrong with an invalid row."""
        if self.kind != "category":
            return f"non-finite {self.title}{where}: it is NaN, infinite or beyond float32."
        given = f"{(row + np.array(self.starts or 0)).tolist()}"
        return (
            f"{self.title} is outside its space{where}: it is {given:.80}, and the space has"
            f" {self.options}. Correct the space."
        )


def reading_of(space: Space, layout: Layout) -> Reading:
    """Return how a leaf is read if only its space is known."""
    if isinstance(space, spaces.Text):
        length = int(np.clip(space.max_length, 1, MAX_TOKENS))
        return {"split": "tokens", "length": length, "ignores_case": False}
    if not isinstance(space, spaces.Box):
        return {}
    # Bytes stay bytes. All else becomes float32, which every device has.
    is_bytes = space.dtype in (np.uint8, np.bool_)
    return {
        "layout": layout_of(space, layout),
        "dtype": "uint8" if is_bytes else "float32",
        "peak": int(space.high.max(initial=1)) if is_bytes else 1,
    }


def field_of(path: Path, space: Space, reading: Reading) -> Field:
    """Return the field for one leaf of an observation space."""
    name, casts = name_of(path, "observation"), reading.get("casts", False)
    field = partial(Field, name, path, declared=space.shape or (), casts=casts)
    if isinstance(space, spaces.Text):
        field = partial(field, split=reading["split"], ignores_case=reading["ignores_case"])
        return field("text", (reading["length"],), np.dtype(np.int32))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        sizes, starts = (tuple(np.ravel(values).tolist()) for values in (counts, space.start))
        return field("category", (len(sizes),), np.dtype(np.int32), sizes, starts * any(starts))
    if isinstance(space, spaces.MultiBinary):
        return field("vector", space.shape, np.dtype(np.uint8))
    if not isinstance(space, spaces.Box):
        raise UsageError(
            f"{name} is a {type(space).__name__} space, which is not supported. Wrap the"
            " environment so that it gives Box, Discrete, MultiDiscrete, MultiBinary or Text"
            " observations."
        )
    shape, layout, dtype = space.shape, reading["layout"], np.dtype(reading["dtype"])
    field = partial(field, offset=reading.get("offset"))
    if layout == "grid":
        return field("grid", (3, *shape[:2]), np.dtype(np.uint8), CELL_SIZES, channels_last=True)
    if layout == "flat":
        return field("vector", shape or (1,), dtype)
    sides = shape[-3:-1] if layout == "hwc" else shape[-2:]
    shape = (math.prod(shape) // math.prod(sides), *sides)  # a stack's frames become channels
    return field("image", shape, dtype, channels_last=layout == "hwc", peak=reading["peak"])


def stacked(field: Field, count: int) -> Field:
    """Return the field of a frame stack, which repeats this one along its first axis."""
    shape = (count * field.shape[0], *field.shape[1:])
    return replace(field, shape=shape, sizes=field.sizes * count, starts=field.starts * count)


def stacked_space(leaf: Space, field: Field, count: int) -> Space:
    """Return the space of that frame stack, from which a user's network takes its sizes."""
    whole = stacked(field, count)
    if isinstance(leaf, spaces.Text):
        return spaces.Text(count * (leaf.max_length + 1), min_length=0, charset=leaf.characters)
    if isinstance(leaf, spaces.MultiBinary):
        return spaces.MultiBinary(whole.shape)
    if not isinstance(leaf, spaces.Box):
        return spaces.MultiDiscrete([*whole.sizes], start=[*whole.starts] or None)
    axis = -1 if field.channels_last and len(leaf.shape) == 3 else 0
    ends = [np.array(bound, ndmin=len(field.shape)) for bound in (leaf.low, leaf.high)]
    low, high = (np.concatenate([bound] * count, axis) for bound in ends)
    return spaces.Box(low, high, dtype=low.dtype.type)


def layout_of(space: spaces.Box, asked: Layout) -> Layout:
    """Return chw, hwc, grid or flat. An image with four axes is a stack along the first."""
    shape = space.shape
    if asked == "grid" and len(shape) == 3 and shape[2] == 3 and max(shape) <= 32:
        return "grid"
    is_told = asked in ("chw", "hwc")
    if asked == "flat" or (is_told and len(shape) == 3):
        return asked
    layout = _of_stack(shape, asked) if len(shape) == 4 else by_shape(space)
    return layout if layout == "flat" or is_told or _has_pixels(space, layout) else "flat"


def by_shape(space: spaces.Box) -> Layout:
    """Return the layout that the shape alone suggests, whatever the bounds are."""
    shape = space.shape
    if len(shape) == 2 and min(shape) >= (16 if space.dtype == np.uint8 else 36):
        return "chw"
    if len(shape) == 3 and min(shape[:2]) >= 5 and shape[2] < shape[0]:
        return "hwc"
    if len(shape) == 3 and min(shape[1:]) >= 5:
        return "chw"
    return "flat"


def _of_stack(shape: tuple[int, ...], asked: Layout) -> Layout:
    if asked != "chw" and min(shape[1:3]) >= 8 and (asked == "hwc" or shape[3] < shape[1]):
        return "hwc"
    return "chw" if asked != "hwc" and min(shape[2:]) >= 8 else "flat"


def _has_pixels(space: spaces.Box, layout: Layout) -> bool:
    """Return whether the values share one small range, unlike the columns of a table."""
    if space.dtype in (np.uint8, np.bool_):
        return True
    shape = space.shape
    sides = shape[-3:-1] if layout == "hwc" else shape[-2:]
    is_bounded = bool(space.low.min() >= -255 and space.high.max() <= 255)
    if len(shape) == 2:
        return is_bounded and (sides[0] == sides[1] or min(sides) >= CAMERA_SIDE)
    # A depth image, or a standardised one, has no such bounds.
    channels = shape[-1 if layout == "hwc" else -3]
    return is_bounded or (channels in (1, 3) and min(sides) >= CAMERA_SIDE)
