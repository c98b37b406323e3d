"""Actions of any space as one flat row: the discrete ones first, then the continuous ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError
from outrider.spaces.trees import Path, Space, assemble, dig, leaves, name_of
from outrider.types import Array

HUGE = 1e9  # a bound this large stands for "no bound", and is no scale for actions
WIDE = 10  # from this half-range on, bounds are as often a safety limit as a scale


class Actions:
    """Turns flat rows into actions inside `space`.

    A discrete action counts from 0. A continuous one spans its bounds, if any, from -1 to 1.
    With a `scale`, it spans that much on each side of 0, or as near to 0 as its bounds allow.
    There is one scale for all continuous actions, or one for each.
    """

    def __init__(self, space: Space, scale: Sequence[float] = ()) -> None:
        self.space = space
        count = sum(leaf.low.size for _, leaf in leaves(space) if isinstance(leaf, spaces.Box))
        if count and len(scale) not in (0, 1, count):
            raise UsageError(
                f"env.action_scale has {len(scale)} numbers. Give one, or one for each of the"
                f" {count} continuous actions."
            )
        scales = np.resize(scale, count)
        self.sizes: list[int] = []  # how many options each discrete action has
        self.num_continuous = 0
        self.parts: dict[Path, DiscreteActions | ContinuousActions] = {}
        for path, leaf in sorted(leaves(space), key=lambda pair: isinstance(pair[1], spaces.Box)):
            if isinstance(leaf, spaces.Box):
                own = scales[self.num_continuous :][: leaf.low.size] if scale else None
                self.parts[path] = ContinuousActions(leaf, self.width, own)
                self.num_continuous += leaf.low.size
            else:
                self.parts[path] = discrete = DiscreteActions(leaf, path, self.width)
                self.sizes += discrete.sizes
        if not self.width:
            raise UsageError(f"the action space {space} is empty. Give the agent something to do.")
        self.offsets = np.cumsum([0, *self.sizes])[:-1]  # of each discrete action within a mask

    @property
    def width(self) -> int:
        return len(self.sizes) + self.num_continuous

    @property
    def continuous(self) -> list["ContinuousActions"]:
        return [part for part in self.parts.values() if isinstance(part, ContinuousActions)]

    @property
    def scales(self) -> Array:
        return np.hstack([part.scale for part in self.continuous])

    @property
    def bounds(self) -> Array:
        """The lowest and highest actions, as [2, continuous actions]."""
        return np.hstack([np.stack([part.low, part.high]) for part in self.continuous])

    @property
    def limits(self) -> Array:
        """The bounds in the policy's units, where `decode` clips."""
        return np.hstack([p.in_units(np.stack([p.low, p.high])) for p in self.continuous])

    def decode(self, rows: Array) -> Any:
        """Return a batch of actions, nested like the space, with the batch axis first."""
        if whole := self.parts.get(()):
            return whole.decode(rows)
        return assemble(self.space, lambda path: self.parts[path].decode(rows))

    def decode_each(self, rows: Array) -> list[Any]:
        """Return a list with one action for each row, as `env.step` takes it."""
        batches = {path: part.decode_each(rows) for path, part in self.parts.items()}
        if () in batches:
            return batches[()]
        singles = ({path: batch[i] for path, batch in batches.items()} for i in range(len(rows)))
        return [assemble(self.space, single.__getitem__) for single in singles]

    def encode(self, actions: Any) -> Array:
        """Return the rows that `decode` would turn into this batch, or raise a ValueError."""
        columns = [part.encode(np.asarray(dig(actions, path))) for path, part in self.parts.items()]
        return np.column_stack(columns).astype(np.float32)

    def are_legal(self, rows: Array, masks: Array) -> Array:
        chosen = self.offsets + rows[:, : len(self.sizes)].astype(int)
        return np.asarray(np.take_along_axis(masks, chosen, axis=1).all(axis=1))

    def sample(self, rng: np.random.Generator, count: int, masks: Array | None = None) -> Array:
        """Return uniformly random rows that are legal under `masks`."""
        scores = rng.uniform(1, 2, (count, sum(self.sizes))) * (1 if masks is None else masks)
        options = np.split(scores, np.cumsum(self.sizes), axis=1)[:-1]
        discrete = [option.argmax(1) for option in options]
        continuous = rng.uniform(-1, 1, (count, self.num_continuous))
        return np.column_stack([*discrete, continuous]).astype(np.float32)

    def stuck(self, masks: Array) -> Array:
        """Return the rows of `masks` that leave some discrete action without a legal option."""
        return np.flatnonzero(~np.logical_or.reduceat(masks, self.offsets, axis=1).all(axis=1))


class DiscreteActions:
    def __init__(self, space: Space, path: Path, offset: int) -> None:
        if isinstance(space, spaces.Discrete):
            sizes, start = np.ravel(space.n), np.ravel(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            sizes, start = space.nvec.ravel(), space.start.ravel()
        elif isinstance(space, spaces.MultiBinary):
            sizes, start = np.full(space.shape, 2).ravel(), np.zeros(1)
        else:
            raise UsageError(
                f"{name_of(path, 'the action')} is a {type(space).__name__} space, which is not"
                " supported. Use Discrete, MultiDiscrete, MultiBinary or Box actions."
            )
        self.sizes: list[int] = sizes.tolist()
        self.dtype = np.dtype(space.dtype)
        self.start = start.astype(self.dtype)
        self.shape = (-1, *(space.shape or ()))
        self.columns = slice(offset, offset + len(sizes))

    def decode(self, rows: Array) -> Array:
        chosen: Array = rows[:, self.columns].astype(self.dtype) + self.start
        return chosen.reshape(self.shape)

    def decode_each(self, rows: Array) -> list[Any]:
        return list(self.decode(rows))

    def encode(self, actions: Array) -> Array:
        chosen: Array = actions.reshape(len(actions), len(self.sizes)).astype(float) - self.start
        if not ((chosen >= 0) & (chosen < self.sizes) & (chosen % 1 == 0)).all():
            raise ValueError("an action is outside its space")
        return chosen


class ContinuousActions:
    def __init__(self, space: spaces.Box, offset: int, scale: Array | None) -> None:
        self.dtype, self.shape = np.dtype(space.dtype), (-1, *space.shape)
        self.low, self.high = (bound.ravel().astype(float) for bound in (space.low, space.high))
        if scale is None:
            bounded = (self.low > -HUGE) & (self.high < HUGE)
            low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
            self.centre = np.clip((low + high) / 2, self.low, self.high)
            self.scale = (high - low) / 2
        else:
            self.scale = np.minimum(scale, self.high / 2 - self.low / 2)
            self.centre = np.clip(0, self.low + self.scale, self.high - self.scale)
        self.columns = slice(offset, offset + self.low.size)
        self._tiled: tuple[Array, ...] = ()

    def decode(self, rows: Array) -> Array:
        values = rows[:, self.columns].astype(float)
        centre, scale, low, high = self._repeated(len(rows))
        values = np.minimum(np.maximum(centre + scale * values, low), high)
        if self.dtype.kind != "f":
            values = np.rint(values)
        return np.asarray(values, self.dtype).reshape(self.shape)

    def decode_each(self, rows: Array) -> list[Any]:
        return list(map(np.asarray, self.decode(rows)))  # an array, also of no axes

    def encode(self, actions: Array) -> Array:
        if not np.isfinite(actions).all():
            raise ValueError("an action is not finite")
        return self.in_units(actions.reshape(len(actions), self.low.size).clip(self.low, self.high))

    def in_units(self, values: Array) -> Array:
        return np.asarray((values - self.centre) / np.where(self.scale, self.scale, 1))

    def _repeated(self, count: int) -> tuple[Array, ...]:
        """Return the centre, scale and bounds tiled to `count` rows, since broadcasting is slow."""
        if not self._tiled or len(self._tiled[0]) != count:
            rows = self.centre, self.scale, self.low, self.high
            self._tiled = tuple(np.tile(row, (count, 1)) for row in rows)
        return self._tiled


def flatten_masks(masks: Any, space: Space, count: int) -> Array:
    """Return action masks, which may be nested like the space, as `count` rows of booleans."""
    if masks is None:  # a part without a mask allows everything
        return np.ones((count, sum(Actions(space).sizes)), np.bool_)
    if parts := _parts_of_masks(masks, space):
        return np.concatenate([flatten_masks(*part, count) for part in parts], axis=1)
    if np.size(masks) % count:
        raise UsageError(f"the action masks have shape {np.shape(masks)}. Give {count} of them.")
    given = np.asarray(masks)
    if given.dtype.kind == "f" and not (given >= 0).all():  # as booleans, these would be legal
        raise UsageError(f"an action mask holds {given.min()}. Give 1 where legal, and else 0.")
    return given.astype(np.bool_).reshape(count, -1)


def _parts_of_masks(masks: Any, space: Space) -> list[tuple[Any, Space]]:
    """Return nested masks with their spaces, in the order of `space`. A flat mask has no parts."""
    if isinstance(masks, Mapping):
        if not isinstance(space, spaces.Dict):
            return [(mask, space) for mask in masks.values()]
        if unknown := masks.keys() - space.keys():
            raise UsageError(f"the action mask has the keys {unknown}, which {space} lacks.")
        return [(masks.get(key), part) for key, part in space.items()]
    if not isinstance(masks, tuple | list):
        return []
    is_ragged = len({np.shape(m) for m in masks if not isinstance(m, Mapping | tuple)}) > 1
    if not is_ragged and (isinstance(masks, list) or np.isscalar(masks[0])):
        return []
    if isinstance(space, spaces.Tuple) and len(space) == len(masks):
        return list(zip(masks, space, strict=True))
    return [(mask, space) for mask in masks if mask is not None]
