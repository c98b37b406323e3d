"""What an agent sees and does, in a form that can be saved with it."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError, suggest
from outrider.spaces.actions import Actions, flatten_masks
from outrider.spaces.agents import Agents
from outrider.spaces.fields import (
    MASK,
    Field,
    Kind,
    Layout,
    Reading,
    field_of,
    reading_of,
    stacked,
    stacked_space,
)
from outrider.spaces.reading import MisfitError, as_array, part_of, read
from outrider.spaces.trees import (
    Path,
    Space,
    branches,
    children,
    describe,
    dig,
    leaves,
    name_of,
    rebuild,
)
from outrider.types import Array, Arrays, State

LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Spaces:
    """An environment's spaces, and how its observations are read."""

    observation: Space
    action: Space
    layout: Layout = "auto"
    frame_stack: int = 1  # the network sees this many frames; simulators send the newest
    keys: tuple[str, ...] = ()  # the fields that the agent sees; empty for all
    masked: bool = False
    action_scale: tuple[float, ...] = ()
    critic_keys: tuple[str, ...] = ()  # the fields that the actor does not see
    keeps_frames: bool = False  # `observation` is one frame, and the agent keeps the others
    readings: Mapping[str, Reading] = attribute(default_factory=dict)  # beyond `reading_of`'s
    agents: Agents | None = None  # of a game, whose spaces these join

    def reading(self, path: Path) -> Reading:
        """Return how the leaf at this path is read."""
        own = self.readings.get(name_of(path, "observation"), {})
        return reading_of(dig(self.observation, path), self.layout) | own

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.action, self.action_scale)

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The network's inputs, without the mask."""
        count = self.frame_stack if self.keeps_frames else 1
        return tuple(stacked(field, count) for field in self.given_fields)

    @cached_property
    def actor_fields(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.name not in self.critic_keys)

    @cached_property
    def given_fields(self) -> tuple[Field, ...]:
        """The fields as `predict` takes them."""
        found = [
            field_of(path, leaf, self.reading(path))
            for path, leaf in leaves(self.observation)
            if path[:1] != (MASK,)
        ]
        select(tuple(found), self.critic_keys, "env.critic_keys")
        keys = self.keys and (*self.keys, *self.critic_keys)
        chosen = select(tuple(found), keys, "env.observation_keys")
        if all(field.name in self.critic_keys for field in chosen):
            raise UsageError("env.critic_keys leaves the actor nothing to see. Leave a part out.")
        return chosen

    @cached_property
    def frames(self) -> tuple[Field, ...]:
        """The fields as a simulator sends them: of a stack, the newest frame alone."""
        if self.frame_stack == 1 or self.keeps_frames:
            return self.given_fields
        return tuple(
            replace(
                f, shape=(f.shape[0] // self.frame_stack, *f.shape[1:]), declared=f.declared[1:]
            )
            for f in self.fields
        )

    @cached_property
    def bounds(self) -> dict[str, tuple[Array, Array]]:
        """The lowest and highest stored values of each Box that is not of all bytes."""
        found = {}
        for field in self.frames:
            box = dig(self.observation, field.path)
            if isinstance(box, spaces.Box) and field.kind != "grid":
                ends = np.clip(np.array([box.low, box.high], float), -LARGEST, LARGEST)
                low, high = read(field, ends[:, 0] if box.shape != field.declared else ends)
                if field.dtype != np.uint8 or low.any() or high.min() < 255:
                    found[field.name] = low, high
        return found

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
        return any(len(box.shape) in (2, 3, 4) for box in boxes)

    def for_modules(self, without: tuple[str, ...] = ()) -> Space:
        """Return the observation space for a user's network: stacked, and without these fields."""
        frames = {field.path: field for field in self.frames if self.keeps_frames}

        def convert(space: Space, path: Path) -> Space:
            if path in frames:
                return stacked_space(space, frames[path], self.frame_stack)
            if not isinstance(space, spaces.Dict | spaces.Tuple):
                return space
            parts = [
                (key, convert(part, (*path, key)))
                for key, part in children(space)
                if name_of((*path, key), "") not in without
            ]
            is_dict = isinstance(space, spaces.Dict)
            return spaces.Dict(cast(Any, parts)) if is_dict else spaces.Tuple(p for _, p in parts)

        return convert(self.observation, ()) if frames or without else self.observation

    def has(self, kind: Kind) -> bool:
        return any(field.kind == kind for field in self.fields)

    def read_batch(self, observations: Any) -> Arrays:
        """Return the fields of a simulator's batch, which is nested like the space."""
        return self._read(observations, slice(None))

    def read_one(self, observation: Any) -> Arrays:
        """Return the fields of a simulator's observation, as a batch of one."""
        arrays = self._read(observation, np.newaxis)
        if self._tuples:
            self.refuse_longer_tuples(observation)
        return arrays

    def refuse_longer_tuples(self, observation: Any) -> None:
        """Raise if a tuple has more parts than its space, since they cannot then be matched up."""
        for path, length in self._tuples:
            if isinstance(given := dig(observation, path), Sized) and len(given) > length:
                raise MisfitError(
                    f"{name_of(path, 'the observation')} does not fit its space: it has"
                    f" {len(given)} parts, and the space has {length}. Correct the space."
                )

    def undeclared(self, observation: Any) -> str | None:
        """Return a warning if an observation has keys that its space lacks."""
        names = [
            name_of((*path, key), "")
            for path, space in (() if self.keys else branches(self.observation))
            if isinstance(space, spaces.Dict) and path in self._read_branches
            if isinstance(given := dig(observation, path), Mapping)
            for key in given
            if key not in space.spaces and key != MASK
        ]
        if not names:
            return None
        return (
            f"the observation has the keys {names[:8]}, which its space lacks, so the agent does"
            " not see them. Declare them, or move them to info."
        )

    def is_valid(self, batch: Arrays, within_bounds: bool) -> Array | None:
        """Return which rows are valid, and within their bounds if asked, or None if all are."""
        valid: Array | None = None
        for field in self.frames:
            values = batch[field.name]
            bad: Any
            if within_bounds and (ends := self.bounds.get(field.name)):
                inside = (ends[0] <= values) & (values <= ends[1])
                bad = None if inside.all() else ~inside.reshape(len(values), -1).all(axis=1)
            else:
                bad = field.is_invalid(values)
            if bad is not None:
                valid = ~bad if valid is None else valid & ~bad
        return valid

    def read_masks(self, masks: Any, count: int) -> Array:
        """Return `count` flat masks, from an array or from masks nested like the action space."""
        flat = flatten_masks(masks, self.action, count)
        if flat.shape[1:] != self.mask.shape:
            raise UsageError(
                f"an action mask has {flat.shape[1]} entries, but {self.action} has"
                f" {self.mask.shape[0]} options. Give one entry for each option of each"
                " discrete action."
            )
        return flat

    def signature(self) -> tuple[Any, ...]:
        """Return a value that is equal for two tasks if an agent of one can act in the other."""
        inputs = [(field.name, field.kind, field.shape, field.sizes) for field in self.fields]
        return inputs, self.actions.sizes, self.actions.num_continuous

    def describe(self) -> str:
        inputs = ", ".join(f"{field.name} {field.shape}" for field in self.fields)
        return f"{inputs} with actions {self.action}"

    def to_state(self) -> State:
        options = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return options | {
            "observation": describe(self.observation),
            "action": describe(self.action),
            "readings": {field.name: self.reading(field.path) for field in self.fields},
            "agents": self.agents and self.agents.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        both: State = {name: rebuild(state[name]) for name in ("observation", "action")}
        lists: State = {key: tuple(state[key]) for key in ("keys", "critic_keys", "action_scale")}
        both["agents"] = state.get("agents") and Agents.from_state(state["agents"])
        return cls(**state | both | lists)

    @cached_property
    def _read_branches(self) -> set[Path]:
        return {field.path[:depth] for field in self.fields for depth in range(len(field.path))}

    @cached_property
    def _tuples(self) -> list[tuple[Path, int]]:
        return [
            (path, len(space))
            for path, space in branches(self.observation)
            if isinstance(space, spaces.Tuple) and path in self._read_branches
            if not any(field.casts for field in self.fields)
        ]

    def _read(self, given: Any, batch_axis: slice | None) -> Arrays:
        return {f.name: read(f, as_array(f, part_of(given, f))[batch_axis]) for f in self.frames}


def privileged(observation: Space) -> tuple[str, ...]:
    """Return the parts that simulators such as Isaac Lab name for the critic alone."""
    paths = [path for path, _ in leaves(observation) if path and path[0] != MASK]
    has_policy = any(path[0] == "policy" for path in paths)
    words = ("privileged", "critic", "teacher") if has_policy else ("privileged",)
    found = [path for path in paths if str(path[0]).lower().startswith(words)]
    return tuple(name_of(path, "") for path in found) if len(found) < len(paths) else ()


def select(fields: tuple[Field, ...], keys: tuple[str, ...], setting: str) -> tuple[Field, ...]:
    """Return the fields that `keys` name, or all of them if there are no keys."""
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
