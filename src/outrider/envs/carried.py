"""What a user's environment carries from one episode into the next, such as a row of a data set.

A replay starts from a snapshot of that, taken before a reset. So that snapshots cost little, only
some episodes have one, and a replay also plays the episodes since the last.
"""

import numpy as np

from outrider.envs.families.base import Env
from outrider.envs.objects import attributes, digest, packages_of, users_layers
from outrider.envs.restorer import Restorer
from outrider.envs.sharing import Variables
from outrider.envs.snapshots import Originals, Snapshot
from outrider.types import State

MIN_STEPS = 64  # between snapshots. A costly one waits for as many steps as it costs


class Carried:
    """The plain data of one environment's own layers, and its latest snapshot.

    `sibling` is the first of several copies in a process. A copy that `is_alone` there also carries
    the class and module variables that it plays with. One that `is_used` may have played before.
    """

    def __init__(self, env: Env, sibling: "Carried | None", is_alone: bool, is_used: bool) -> None:
        theirs = sibling.originals if sibling else None
        self.originals: Originals = Originals(packages_of(env), theirs)
        self.variables, self._is_alone = Variables(env), is_alone
        self.originals.volatile.update(self.variables.state() if is_alone else ())
        self.originals.volatile.update(self.variables.uses["set"] if is_used else ())
        self._common: State = {}
        self._root = [self._common, *users_layers(env)]
        self._last = self._walk(adopts=True)
        self.has_reset = False
        self._with_engine: State | None = None  # if the first reset started one, the changes then
        self.episode, self.changes = 0, self._last.changes  # the snapshot, and when it was taken
        self.earlier = bytearray()  # the actions of the episodes that have ended since then

    def is_due(self, steps: int) -> bool:
        """Return whether a new snapshot is worth its cost, after so many steps."""
        return steps >= max(MIN_STEPS, self._last.cost)

    def take(self, episode: int) -> None:
        """Take a snapshot, just before this episode's reset."""
        self._last = self._walk()
        self.episode, self.changes = episode, self._last.changes
        self.earlier.clear()

    def note_first_reset(self) -> None:
        """Adopt what the first reset made, such as a data set that it loaded."""
        before, self._last, self.has_reset = self._last, self._walk(adopts=True), True
        self._with_engine = self._last.changes if self._last.opaque > before.opaque else None

    def now(self) -> State:
        """Return the changes so far, which `load` can put back."""
        return self._walk().changes

    def load(self, changes: State) -> bool:
        """Go back to a snapshot. Return whether all of it could be put back."""
        is_whole = Restorer(self._walk(), changes).restore()
        for name, value in self._common.items():
            self.variables.assign(name, value)
        return is_whole

    def rewind(self, saved: State, is_lent: bool) -> bool:
        """Go back to the snapshot in a `state_dict`. Return whether all of it could be put back."""
        if saved["episode"] > 1 or self._with_engine is None:
            return self.load(saved["changes"])
        return not is_lent or self.load(self._with_engine)  # or it would start a second engine

    def unsaved(self) -> dict[str, str]:
        """Return digests of the attributes that the code reads, but that no snapshot can hold."""
        places = [(e, key) for e, key in self._last.unsaved if key in self.variables.uses["read"]]
        return {key: digest(attributes(owner).get(key)) for owner, key in places}

    def state_dict(self) -> State:
        earlier = np.frombuffer(bytes(self.earlier), np.float32)
        own = {"episode": self.episode, "changes": self.changes, "earlier": earlier}
        return own | {"unsaved": self.unsaved()}

    def _walk(self, adopts: bool = False) -> Snapshot:
        if self._is_alone:
            self._common.update(self.variables.state())
        return Snapshot(self.originals, self._root, adopts)
