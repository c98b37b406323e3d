"""What an agent sees and does, in a form that can be saved with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError, suggest
from outrider.spaces.actions import Actions
from outrider.spaces.fields import MASK, Field, Kind, Layout, field_of
from outrider.spaces.trees import Space, dig, leaves
from outrider.types import Array, Arrays, State


@dataclass(frozen=True)
class Spaces:
    """An environment's spaces, and how its observations are read."""

    observation: Space
    action: Space
    layout: Layout = "auto"
    frame_stack: int = 1  # the observation is this many frames; simulators send the newest
    keys: tuple[str, ...] = ()  # the fields that the agent sees; empty for all
    masked: bool = False

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.action)

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The network's inputs, without the mask."""
        found = [
            field_of(path, leaf, self.layout)
            for path, leaf in leaves(self.observation)
            if path[:1] != (MASK,)
        ]
        return select(tuple(found), self.keys, "env.observation_keys")

    @cached_property
    def mask(self) -> Field:
        return Field(MASK, (MASK,), "mask", (sum(self.actions.sizes),), np.dtype(np.bool_))

    @property
    def stored_fields(self) -> tuple[Field, ...]:
        return (*self.fields, self.mask) if self.masked else self.fields

    @property
    def has_floats(self) -> bool:
        return any(field.is_normalizable for field in self.fields)

    @property
    def has_planes(self) -> bool:
        """Whether any part of the observation could be read as an image."""
        boxes = [leaf for _, leaf in leaves(self.observation) if isinstance(leaf, spaces.Box)]
        return any(len(box.shape) in (2, 3) for box in boxes)

    def has(self, kind: Kind) -> bool:
        return any(field.kind == kind for field in self.fields)

    def read_batch(self, observations: Any) -> Arrays:
        """The fields of a batch that is nested like the space."""
        return {field.name: field.read(dig(observations, field.path)) for field in self.fields}

    def read_one(self, observation: Any) -> Arrays:
        """The fields of one observation, as a batch of one."""
        return {field.name: field.read([dig(observation, field.path)]) for field in self.fields}

    def read_masks(self, masks: Any, count: int) -> Array:
        """`count` flat masks, from an array or from a tuple or dict with one mask a choice."""
        flat = _flatten_masks(masks, self.action, count)
        if flat.shape[1:] != self.mask.shape:
            raise UsageError(
                f"an action mask has {flat.shape[1]} entries, but {self.action} has"
                f" {self.mask.shape[0]} options. Give one entry for each option of each choice."
            )
        return flat

    def signature(self) -> tuple[Any, ...]:
        """Equal for two tasks if an agent of one can act in the other."""
        inputs = [(field.name, field.kind, field.shape, field.sizes) for field in self.fields]
        return inputs, self.actions.sizes, self.actions.num_continuous

    def describe(self) -> str:
        inputs = ", ".join(f"{field.name} {field.shape}" for field in self.fields)
        return f"{inputs} with actions {self.action}"

    def to_state(self) -> State:
        options = {"layout": self.layout, "frame_stack": self.frame_stack, "masked": self.masked}
        described = {"observation": _describe(self.observation), "action": _describe(self.action)}
        return {**options, **described, "keys": list(self.keys)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        both, keys = (_rebuild(state["observation"]), _rebuild(state["action"])), state["keys"]
        return cls(*both, state["layout"], state["frame_stack"], tuple(keys), state["masked"])


def select(fields: tuple[Field, ...], keys: tuple[str, ...], setting: str) -> tuple[Field, ...]:
    """The fields that `keys` name, or all of them if there are no keys."""
    names = [field.name for field in fields]
    if len(set(names)) < len(names):
        raise UsageError(f"two parts of the observation share a name, in {names}. Rename one.")
    for key in keys:
        if key not in names:
            raise UsageError(
                f"{setting} names {key!r}, but the observation has {names}.{suggest(key, names)}"
            )
    if not fields:
        raise UsageError("the observation is empty. Give the agent something to see.")
    return tuple(field for field in fields if not keys or field.name in keys)


def _flatten_masks(masks: Any, space: Space, count: int) -> Array:
    if masks is None:  # a part without a mask allows everything
        return np.ones((count, sum(Actions(space).sizes)), np.bool_)
    if parts := _parts_of_masks(masks, space):
        return np.concatenate([_flatten_masks(*part, count) for part in parts], axis=1)
    if np.size(masks) % count:
        raise UsageError(f"the action masks have shape {np.shape(masks)}. Give {count} of them.")
    return np.array(masks, dtype=np.bool_).reshape(count, -1)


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


def _describe(space: Space) -> State:
    state: State
    match space:
        case spaces.Dict():
            state = {"keys": list(space), "parts": [_describe(part) for part in space.values()]}
            return {"type": "Dict", **state}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [_describe(part) for part in space]}
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Text():
            state = {"max_length": space.max_length, "min_length": space.min_length}
            return {"type": "Text", "charset": space.characters, **state}
    raise TypeError(space)


def _rebuild(state: State) -> Space:
    match state["type"]:
        case "Dict":
            return spaces.Dict(list(zip(state["keys"], map(_rebuild, state["parts"]), strict=True)))
        case "Tuple":
            return spaces.Tuple(map(_rebuild, state["parts"]))
        case "Box":
            return spaces.Box(state["low"], state["high"], dtype=state["low"].dtype)
        case "Discrete":
            return spaces.Discrete(state["n"], start=state["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["nvec"], state["nvec"].dtype, start=state["start"])
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
        case "Text":
            lengths = {"max_length": state["max_length"], "min_length": state["min_length"]}
            return spaces.Text(charset=state["charset"], **lengths)
    raise ValueError(f"unknown space {state['type']!r}")
