"""Guessing whether a Box is an image, and where its channels are."""

from typing import Literal, TypeAlias

import numpy as np
from gymnasium import spaces

Layout: TypeAlias = Literal["auto", "chw", "hwc", "grid", "flat"]

CAMERA_SIDE = 64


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
