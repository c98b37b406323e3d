"""Several agents as one player: a single observation and action space that holds any of theirs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError, suggest
from outrider.spaces.actions import Actions, flatten_masks
from outrider.spaces.fields import MASK
from outrider.spaces.trees import Space, assemble, describe, dig, leaves, rebuild
from outrider.types import Array, State

AGENT = "agent_index"  # the part of an observation that says whose turn it is
STATE = "privileged_state"  # by its name, only the critic reads it


@dataclass(frozen=True)
class Agents:
    """The agents of a game, with the spaces of each.

    Where their spaces differ, each distinct one is a part of the joint space, under the name of the
    first agent that has it. The other parts are then blank, or masked.
    """

    names: tuple[str, ...]
    observations: tuple[Space, ...]
    actions: tuple[Space, ...]
    state: Space | None = None
    has_masks: bool = False

    @cached_property
    def observation_space(self) -> Space:
        parts: dict[str, Space] = {
            self.names[i]: _without_mask(self.observations[i]) for i in self._observers
        }
        if len(parts) == 1:
            (own,) = parts.values()
            parts = dict(own.spaces) if isinstance(own, spaces.Dict) else {"observation": own}
        for key in parts.keys() & {AGENT, STATE}:
            raise UsageError(f"Outrider adds a part {key!r} to each observation. Rename yours.")
        parts[AGENT] = spaces.Discrete(len(self.names))
        if self.state is not None:
            parts[STATE] = self.state
        if self._masks is not None:
            parts[MASK] = spaces.MultiBinary(self._masks.shape[1])
        return spaces.Dict([*parts.items()])

    @cached_property
    def action_space(self) -> Space:
        parts = {self.names[i]: self.actions[i] for i in self._actors}
        return spaces.Dict([*parts.items()]) if len(parts) > 1 else self.actions[0]

    def policies(self, sharing: str) -> list[int]:
        """Return the number of each agent's policy, under `agents.sharing`."""
        pairs = [*zip(self._observers, self._actors, strict=True)]
        kinds = [*dict.fromkeys(pairs)]
        return [i if sharing == "none" else kinds.index(pair) for i, pair in enumerate(pairs)]

    def observation(self, index: int, own: Any, mask: Any, batch: tuple[int, ...] = ()) -> State:
        """Return an agent's observation, or a batch of them, in the joint space without a state."""
        if mask is None and isinstance(own, Mapping):
            mask = own.get(MASK)
        if len(self._blanks) > 1:
            parts = {name: _repeated(*blank, batch) for name, blank in self._blanks.items()}
            parts[self.names[self._observers[index]]] = own
        elif isinstance(self.observations[0], spaces.Dict) and isinstance(own, Mapping):
            parts = {key: part for key, part in own.items() if key != MASK}
        else:
            parts = {"observation": own}
        parts[AGENT] = np.full(batch, index)
        if self._masks is not None:
            parts[MASK] = self._mask(index, mask, batch)
        return parts

    def action(self, index: int, joint: Any) -> Any:
        """Return an agent's own part of an action in the joint space."""
        return joint[self.names[self._actors[index]]] if any(self._actors) else joint

    def needs_mask(self, index: int) -> bool:
        """Return whether the game gives this agent masks, as far as the spaces tell."""
        declared = [isinstance(own, spaces.Dict) and MASK in [*own] for own in self.observations]
        is_masked = declared[index] if any(declared) else self.has_masks
        return is_masked and len(self._options[index]) > 0

    def identify(self, name: object, observation: Any) -> tuple[int, tuple[int, ...]]:
        """Return which agent an observation is for, and the shape of its batch.

        Without a name, the observation must fit the space of one agent alone.
        """
        names = f"{', '.join(self.names):.300}"
        if name is not None and str(name) not in self.names:
            hint = suggest(str(name), self.names)
            raise UsageError(f"there is no agent {name!r}. The game has {names}.{hint}")
        batches = [_batch_shape(space, observation) for space in self.observations]
        fitting = [i for i, batch in enumerate(batches) if batch is not None]
        if name is None and len(fitting) != 1 and len(self.names) > 1:
            raise UsageError(f"the action depends on who acts. Pass agent=, as one of {names}.")
        index = (fitting or [0])[0] if name is None else self.names.index(str(name))
        return index, batches[index] or ()

    def to_state(self) -> State:
        own = {key: [*map(describe, getattr(self, key))] for key in ("observations", "actions")}
        state = None if self.state is None else describe(self.state)
        return {"names": [*self.names], **own, "state": state, "has_masks": self.has_masks}

    @classmethod
    def from_state(cls, state: State) -> Self:
        seen, done = (tuple(map(rebuild, state[key])) for key in ("observations", "actions"))
        whole = state["state"] and rebuild(state["state"])
        return cls(tuple(state["names"]), seen, done, whole, state["has_masks"])

    @cached_property
    def _observers(self) -> list[int]:
        """For each agent, the first one with the same observation space."""
        return [*map(self.observations.index, self.observations)]

    @cached_property
    def _actors(self) -> list[int]:
        return [*map(self.actions.index, self.actions)]

    @cached_property
    def _blanks(self) -> dict[str, tuple[Space, Any]]:
        own = {self.names[i]: _without_mask(self.observations[i]) for i in self._observers}
        return {name: (space, _blank(space)) for name, space in own.items()}

    @cached_property
    def _options(self) -> list[Array]:
        """For each agent, which entries of the joint mask are its own."""
        counts = {i: sum(Actions(self.actions[i]).sizes) for i in self._actors}
        owners = np.repeat([*counts], [*counts.values()])
        return [np.flatnonzero(owners == i) for i in self._actors]

    @cached_property
    def _masks(self) -> Array | None:
        """Each agent's joint mask. It leaves another's action one option, so none is learned."""
        joint = Actions(self.action_space)
        if not joint.sizes or not (self.has_masks or any(self._actors)):
            return None
        masks = np.zeros((len(self.names), sum(joint.sizes)), bool)
        masks[:, joint.offsets] = True
        for mask, own in zip(masks, self._options, strict=True):
            mask[own] = True
        return masks

    def _mask(self, index: int, given: Any, batch: tuple[int, ...]) -> Array:
        assert self._masks is not None
        own, joint = self._options[index], self._masks[[index] * (batch or (1,))[0]]
        if given is not None and len(own):
            flat = flatten_masks(given, self.actions[index], len(joint))
            if flat.shape[1] != len(own):
                raise UsageError(
                    f"the action mask of {self.names[index]} has {flat.shape[1]} entries, but"
                    f" {self.actions[index]} has {len(own)} options. Give one entry for each."
                )
            joint[:, own] = flat
        return joint.reshape(*batch, -1)


def _without_mask(space: Space) -> Space:
    if not isinstance(space, spaces.Dict):
        return space
    return spaces.Dict([(key, part) for key, part in space.items() if key != MASK])


def _blank(space: Space) -> Any:
    def leaf(own: Any) -> Any:
        if isinstance(own, spaces.Text):
            return ""
        zeros = np.zeros(own.shape, own.dtype) + getattr(own, "start", 0)
        return zeros.clip(own.low, own.high) if isinstance(own, spaces.Box) else zeros

    return assemble(space, lambda path: leaf(dig(space, path)))


def _repeated(space: Space, value: Any, batch: tuple[int, ...]) -> Any:
    return assemble(space, lambda path: [dig(value, path)] * batch[0]) if batch else value


def _batch_shape(space: Space, observation: Any) -> tuple[int, ...] | None:
    """Return the axes that an observation has before those of a space, or None if it is unfit."""
    path, leaf = next(leaves(_without_mask(space)))
    try:
        shape = np.shape(dig(observation, path))
    except (LookupError, TypeError, ValueError):
        return None
    own = leaf.shape or ()
    return next((shape[:axes] for axes in (0, 1) if shape[axes:] == own), None)
