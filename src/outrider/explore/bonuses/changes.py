"""Counting the changes that an agent makes in a grid (after C-BET, Parisi et al. 2021).

Carrying a ball about makes new views without end, so counting views alone pays for that, and a
locked door waits until they run out. There are only a few kinds of change.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from outrider.explore.bonuses.visits import EpisodicVisits
from outrider.rollout.storage import Rollout
from outrider.spaces.fields import Field
from outrider.types import Array, State

MOST_CELLS = 2  # a step that changes more has moved the view
MOST_RARITY = 20.0
SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Changes(EpisodicVisits):
    """A change's kind is what its cells were and became, wherever they are."""

    def __init__(self, fields: Sequence[Field], slice_size: int) -> None:
        super().__init__(fields, slice_size)
        self.totals: Counter[int] = Counter()  # of each kind, over the whole run

    def worth(self, rollout: Rollout) -> Array:
        """Return √(mean L / L) / M² as [T, N], or 0 where a step changed nothing.

        L counts the changes of this kind in the run, and M those in this episode.
        """
        kinds, rarity = self._kinds(rollout), np.zeros(rollout.shape)
        if made := kinds[kinds > 0].tolist():
            self.totals.update(made)
            usual = self.totals.total() / len(self.totals)
            rarity[kinds > 0] = np.sqrt([usual / self.totals[kind] for kind in made])
        in_episode = self._count(rollout, 0 * kinds, kinds)
        return np.asarray(np.minimum(rarity, MOST_RARITY) / in_episode**2)

    def _kinds(self, rollout: Rollout) -> Array:
        """Return a hash of each step's change, as [T, N]."""
        frames = rollout.pool.frames(np.arange(len(rollout.pool)))
        grids = [frames[name].flatten(2).cpu().numpy() for name in self.names]
        thing, colour, state = np.concatenate(grids, -1).astype(np.uint32).swapaxes(0, 1)
        cells = thing << 16 | colour << 8 | state  # 0 is out of sight
        old, new = cells[rollout.stacks[:-1, :, -1]], cells[rollout.next_stacks[..., -1]]
        changed = (old != new) & (old > 0) & (new > 0)
        changed[changed.sum(-1) > MOST_CELLS] = False
        pairs = (old[changed].astype(np.uint64) << 32 | new[changed]) * SCATTER
        kinds = np.zeros(rollout.shape, np.uint64)
        np.add.at(kinds, changed.nonzero()[:2], (pairs ^ pairs >> 32) * SCATTER)
        return kinds

    def get_extra_state(self) -> State:
        return super().get_extra_state() | {"totals": np.array([*self.totals.items()], np.uint64)}

    def set_extra_state(self, state: State) -> None:
        super().set_extra_state(state)
        self.totals = Counter(dict(state["totals"].tolist()))
