"""Action masks, flat or nested like the action space, as one row of booleans each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError
from outrider.spaces.actions import Actions
from outrider.spaces.trees import Space
from outrider.types import Array


def flatten_masks(masks: Any, space: Space, count: int) -> Array:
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
    """Nested masks with their spaces, in the order of `space`. A flat mask has no parts."""
    if isinstance(masks, Mapping):
        if not isinstance(space, spaces.Dict):
            return [(each, space) for each in masks.values()]
        if unknown := masks.keys() - space.keys():
            raise UsageError(f"the action mask has the keys {unknown}, which {space} lacks.")
        return [(masks.get(key), part) for key, part in space.items()]
    if not isinstance(masks, tuple | list):
        return []
    is_ragged = len({np.shape(e) for e in masks if not isinstance(e, Mapping | tuple)}) > 1
    if not is_ragged and (isinstance(masks, list) or np.isscalar(masks[0])):
        return []
    if isinstance(space, spaces.Tuple) and len(space) == len(masks):
        return list(zip(masks, space, strict=True))
    return [(each, space) for each in masks if each is not None]
