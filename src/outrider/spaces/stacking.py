"""The last few observations as one: each field is repeated along its first axis, oldest first."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces

from outrider.spaces.fields import Field
from outrider.spaces.trees import Space


def stacked(field: Field, count: int) -> Field:
    shape = (count * field.shape[0], *field.shape[1:])
    return replace(field, shape=shape, sizes=field.sizes * count, starts=field.starts * count)


def stacked_space(leaf: Space, field: Field, count: int) -> Space:
    """A space that would be read as that stack, for a user's class to size itself by."""
    whole = stacked(field, count)
    if isinstance(leaf, spaces.Text):
        return spaces.Text(count * (leaf.max_length + 1), min_length=0, charset=leaf.characters)
    if isinstance(leaf, spaces.MultiBinary):
        return spaces.MultiBinary(whole.shape)
    if not isinstance(leaf, spaces.Box):
        return spaces.MultiDiscrete([*whole.sizes], start=[*whole.starts] or None)
    axis = -1 if field.channels_last and len(leaf.shape) == 3 else 0
    ends = [np.array(each, ndmin=len(field.shape)) for each in (leaf.low, leaf.high)]
    low, high = (np.concatenate([each] * count, axis) for each in ends)
    return spaces.Box(low, high, dtype=low.dtype.type)
