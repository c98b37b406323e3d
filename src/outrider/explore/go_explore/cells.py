"""A cell is a coarse code of an observation. How coarse is tuned to what the search has seen."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from outrider.explore.scenes import SIDE, Scenes, shades_of
from outrider.nets.convolutions import is_picture
from outrider.spaces.fields import Field
from outrider.spaces.fingerprints import fingerprints
from outrider.state import Stateful
from outrider.types import Array, Arrays

FINEST = 15
STEPS_A_CELL = 8  # of recent ones, at least
NEW_SCENE = 0.12  # the share of patches. With less, enemies would split a room into many scenes
PLACES = 12  # for the agent, along each side of a picture
MAX_MOVING = 0.25  # if a larger share of a picture changes, the camera has moved
SIZE_RATIO, SIZES = 8, 16  # between one size of a motion and the next, and how many there are
FULL_CHANGE = 4096  # the size of a change from black to white in one whole patch
GOLDEN = (5**0.5 - 1) / 2


class CellEncoder(Stateful):
    """Pictures are shrunk and posterised, numbers are rounded, and all else is taken exactly."""

    saved = ("detail", "scales", "scenes")

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self.detail = FINEST // 2
        self.scales: Arrays = {}  # by field, 1 / the range of each number; 0 for noise
        self.pictures = [field for field in fields if is_picture(field) and field.dtype == np.uint8]
        self.scenes = Scenes(NEW_SCENE)

    def downscale(self, observations: Arrays) -> Arrays:
        """Return what a code of any detail is made from. It is small enough to keep for a cell."""
        downscaled = {field.name: observations[field.name] for field in self.fields}
        for name in (field.name for field in self.fields if field.kind == "image"):
            downscaled[name] = _shrunk(downscaled[name], SIDE).astype(downscaled[name].dtype)
        return downscaled

    def codes(self, downscaled: Arrays) -> list[int]:
        return fingerprints({f.name: self._coarse(f, downscaled[f.name]) for f in self.fields})

    def scene(self, downscaled: Arrays) -> int:
        picture = self.pictures[0]
        return int(self.scenes(shades_of(downscaled[picture.name], picture.peak))[0])

    def position(self, scene: int, observation: Arrays, other: Arrays) -> int:
        """Return a negative code for the agent's scene and place, or 0 if it is not found.

        `other` is what another action would have shown, so whatever differs is under the agent's
        control. That finds a player of one pixel among many enemies.
        """
        name = self.pictures[0].name
        differences = _shrunk(observation[name] != other[name], PLACES).mean((0, 1))
        if not 0 < np.count_nonzero(differences) <= MAX_MOVING * differences.size:
            return 0
        return -1 - int(scene * PLACES**2 + differences.argmax())

    def motions(self, scene: int, before: Arrays, after: Arrays) -> list[int]:
        """Return a positive code for each patch that a step changed, by scene and size of change.

        Rooms that look alike share their positions, but other things move in them.
        """
        name, peak = self.pictures[0].name, self.pictures[0].peak
        change = _shrunk(np.abs(after[name].astype(np.float32) - before[name]), SIDE).mean((0, 1))
        if np.count_nonzero(change) > MAX_MOVING * change.size:
            return []
        around = sliding_window_view(np.pad(change, 1), (3, 3))[change > 0].sum((1, 2))
        sizes = np.ceil(np.log1p(around * FULL_CHANGE / (peak + 1)) / np.log(SIZE_RATIO))
        return [*((scene * SIDE**2 + np.flatnonzero(change)) * SIZES + sizes.astype(int)).tolist()]

    def tune(self, recent: Arrays, least: int = 0) -> None:
        """Take the finest detail at which these consecutive steps do not make too many cells."""
        for field in self.fields:
            if field.kind in ("image", "vector"):
                self.scales[field.name] = _scales(field, recent[field.name].astype(np.float32))
        for detail in range(FINEST, least - 1, -1):
            self.detail = detail
            codes = self.codes(recent)
            if len(set(codes)) * STEPS_A_CELL <= len(codes):
                return

    def sharpen(self) -> bool:
        """Make cells finer, and return whether that was possible."""
        if not self.scales or self.detail == FINEST:
            return False
        self.detail += 1
        return True

    def _coarse(self, field: Field, values: Array) -> Array:
        scale = self.scales.get(field.name, 1 / field.peak)
        if field.kind == "image":
            side, levels = round(2 * 1.17**self.detail), 8 * 2 ** max(0, (self.detail - 11) / 2)
            return np.floor(_shrunk(values, side) * scale * levels).astype(np.int32, "C")
        if field.kind != "vector":
            return np.ascontiguousarray(values)
        # Each number has edges of its own, so that fewer are split as steps outgrow their range.
        numbers = (values * scale).reshape(len(values), -1) * 2 ** (self.detail - 6.0)
        return np.floor(numbers + GOLDEN * np.arange(1, numbers.shape[1] + 1)).astype(np.int64)


def as_rows(downscaled: Iterable[Arrays]) -> Array:
    """Return [n, features]: each downscaled observation as one row, to measure distances by."""
    rows = [np.concatenate([each.ravel() for each in fields.values()]) for fields in downscaled]
    return np.array(rows, np.float32)


def _scales(field: Field, values: Array) -> Array:
    if field.kind == "image":
        return np.array([1 / (field.peak if field.dtype == np.uint8 else np.ptp(values) or 1)])
    spread, centred = np.ptp(values, axis=0), values - values.mean(0)
    is_varied = (np.diff(np.sort(values, axis=0), axis=0) != 0).sum(0) > 16
    is_noise = is_varied & ((centred[1:] * centred[:-1]).sum(0) < 0.5 * (centred**2).sum(0))
    return np.asarray(~is_noise / np.where(spread, spread, 1))


def _shrunk(images: Array, side: int) -> Array:
    """[n, C, H, W] as [n, C, side, side] means at most. Sums of bytes are exact in any order."""
    rows, columns = (_bands(length, side) for length in images.shape[2:])
    sums: Array = rows @ images.astype(np.float32) @ columns.T
    return np.asarray(sums / np.outer(rows.sum(1), columns.sum(1)))


@cache
def _bands(length: int, count: int) -> Array:
    """[count, length]: 1 where a pixel is in a band."""
    count = min(count, length)
    return np.asarray(np.arange(length) * count // length == np.arange(count)[:, None], np.float32)
