"""The state that a user's environment carries from one episode to the next, such as a data row.

A replay starts from a snapshot of that state, taken just before a reset. So that snapshots cost
little, only some episodes have one, and a replay also plays the episodes since the last.
"""

from types import SimpleNamespace

import numpy as np

from outrider.envs.families.base import Env
from outrider.envs.introspection.objects import attributes, digest, packages_of, users_layers
from outrider.envs.introspection.restorer import Restorer
from outrider.envs.introspection.snapshots import Originals, Snapshot
from outrider.envs.introspection.variables import Variables
from outrider.types import State

MIN_STEPS = 64  # between snapshots. A costly one waits for as many steps as it costs


class CarriedState:
    """The plain data in the user's layers of one environment, and its latest snapshot.

    Args:
        sibling: That of the first environment in this process, to tell what the two share.
        is_alone: No other is in this process, so class and module variables are its own too.
        has_played: The user made it, so its attributes may not be those of a new one.
    """

    def __init__(
        self, env: Env, sibling: "CarriedState | None", is_alone: bool, has_played: bool
    ) -> None:
        theirs = sibling.originals if sibling else None
        self.originals: Originals = Originals(packages_of(env), theirs)
        self._variables, self._is_alone = Variables(env), is_alone
        self.originals.always_saved.update(self._variables.changing() if is_alone else ())
        self.originals.always_saved.update(self._variables.uses["assign"] if has_played else ())
        self._globals = SimpleNamespace()
        self._root = [self._globals, *users_layers(env)]
        self._last = self._snapshot(adopt=True)
        self.has_reset = False
        self._with_engine: State | None = None  # the state after the first reset, if it started one
        self.episode, self._changes = 0, self._last.changes
        self.earlier_actions = bytearray()  # of the episodes that have ended since the snapshot

    def is_due(self, steps: int) -> bool:
        """Return whether a new snapshot is worth its cost, after so many steps."""
        return steps >= max(MIN_STEPS, self._last.cost)

    def before_reset(self, episode: int) -> None:
        """Take the snapshot from which a replay will start."""
        self._last = self._snapshot()
        self.episode, self._changes = episode, self._last.changes
        self.earlier_actions.clear()

    def after_reset(self) -> None:
        """Adopt what the first reset made, such as a data set that it loaded."""
        if not self.has_reset:
            before, self._last, self.has_reset = self._last, self._snapshot(adopt=True), True
            if self._last.num_opaque > before.num_opaque:
                self._with_engine = self._last.changes

    def now(self) -> State:
        """Return the current state, which `restore` can put back."""
        return self._snapshot().changes

    def restore(self, changes: State) -> bool:
        """Go back to an earlier state. Return whether all of it could be put back."""
        is_whole = Restorer(self._snapshot(), changes).restore()
        for name, value in vars(self._globals).items():
            self._variables.assign(name, value)
        return is_whole

    def rewind(self, saved: State, was_lent: bool) -> bool:
        """Go back to the snapshot in a `state_dict`. Return whether all of it could be put back."""
        if saved["episode"] > 1 or self._with_engine is None:
            return self.restore(saved["changes"])
        return not was_lent or self.restore(self._with_engine)  # or it would start a second engine

    def unsaved(self) -> dict[str, str]:
        """Return digests of the attributes that the code reads, but that no snapshot can hold."""
        read, places = self._variables.uses["read"], self._last.unsaved
        return {key: digest(attributes(owner).get(key)) for owner, key in places if key in read}

    def state_dict(self) -> State:
        earlier = np.frombuffer(bytes(self.earlier_actions), np.float32)
        own = {"episode": self.episode, "changes": self._changes, "earlier": earlier}
        return own | {"unsaved": self.unsaved()}

    def _snapshot(self, adopt: bool = False) -> Snapshot:
        if self._is_alone:
            vars(self._globals).update(self._variables.changing())
        return Snapshot(self.originals, self._root, adopt)
