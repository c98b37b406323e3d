"""Counts of hashed cells (Tang et al. 2017), paid once an episode (Henaff et al. 2023)."""

import numpy as np
import torch
from torch import Tensor

from outrider.explore.bonuses.base import BuiltInBonus
from outrider.explore.bonuses.settings import BonusSettings
from outrider.explore.bonuses.tile_coding import TILINGS, TileCoder, step_statistics
from outrider.learn.engine import Engine
from outrider.nets.layers import Flat
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array, State

BITS, SLOTS = 12, 256  # a tiling counts 2^BITS cells in the run, and notes SLOTS in an episode
AT_ONCE = 2**18  # numbers


class Tiling(BuiltInBonus):
    """The mean over tilings of 1 / √N on an episode's first visit to the cell of s', and else 0.

    N counts the episodes that have visited the cell. The cells are fitted to what was observed
    before the first score, and never move. A rollout's mean is 1, so that the bonus lasts.
    """

    is_positive = False

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        names = {field.name for field in self.fields}
        self.flats = {frame.name: Flat(frame) for frame in spaces.frames if frame.name in names}
        self.readers = torch.nn.ModuleList(self.flats.values())  # so that they follow the device
        self.width = sum(flat.width for flat in self.flats.values())
        self.seed, self.statistics = int(torch.randint(2**31, ())), np.zeros((5, self.width))
        self.counts = np.zeros((TILINGS, 2**BITS), np.float32)
        self.visited = np.zeros((0, TILINGS, SLOTS), bool)  # in each environment's episode
        self._coder: TileCoder | None = None

    def observe(self, rollout: Rollout) -> None:
        if not len(self.visited):
            frames = rollout.stacks[:-1, :, -1].ravel(), rollout.next_stacks[..., -1].ravel()
            for steps in self._chunks(rollout.size):
                before, after = (self._inputs(rollout, numbers[steps]) for numbers in frames)
                self.statistics = self.statistics + step_statistics(before, after)

    def score(self, rollout: Rollout) -> Tensor:
        coder = self._coder = self._coder or TileCoder(self.statistics, self.seed)
        chunks = self._chunks(len(rollout.pool))
        cells = np.concatenate([coder.cells(self._inputs(rollout, c), BITS) for c in chunks])
        before, after = cells[rollout.stacks[:-1, :, -1]], cells[rollout.next_stacks[..., -1]]
        is_first = self._visit(rollout.starts[:-1], before % SLOTS, after % SLOTS)
        entries = np.arange(TILINGS) * 2**BITS + after
        visits = np.bincount(entries[is_first], minlength=self.counts.size)
        self.counts += visits.reshape(self.counts.shape)
        scores = np.mean(is_first / np.sqrt(self.counts.take(entries).clip(min=1)), axis=-1)
        return torch.from_numpy(scores / (scores.mean() or 1))

    def _visit(self, starts: Array, before: Array, after: Array) -> Array:
        """Return whether each slot of `after`, [T, N, TILINGS], is new in its episode."""
        if len(self.visited) != starts.shape[1]:
            self.visited = np.zeros((starts.shape[1], TILINGS, SLOTS), bool)
        # In a long episode, a table that is half full would take new cells for old ones.
        self.visited[self.visited.mean(axis=-1) > 0.5] = False
        envs, tilings = np.arange(starts.shape[1])[:, None], np.arange(TILINGS)
        is_first = np.empty(after.shape, bool)
        for t, is_start in enumerate(starts):
            self.visited[is_start] = False
            self.visited[envs[is_start], tilings, before[t, is_start]] = True
            is_first[t] = ~self.visited[envs, tilings, after[t]]
            self.visited[envs, tilings, after[t]] = True
        return is_first

    def _chunks(self, count: int) -> list[Array]:
        return np.array_split(np.arange(count), min(count, 1 + count * self.width // AT_ONCE))

    def _inputs(self, rollout: Rollout, numbers: Array) -> Array:
        frames = rollout.pool.frames(numbers)
        parts = [flat(frames[name]).cpu().numpy() for name, flat in self.flats.items()]
        return np.hstack(parts, dtype=np.float64)

    def get_extra_state(self) -> State:
        tables = {"counts": self.counts.copy(), "visited": np.packbits(self.visited, axis=-1)}
        return {"seed": self.seed, "statistics": self.statistics, **tables}

    def set_extra_state(self, state: State) -> None:
        if state:  # a run that had another bonus begins afresh
            self.seed, self.statistics, self._coder = state["seed"], state["statistics"], None
            self.counts = state["counts"].copy()
            self.visited = np.unpackbits(state["visited"], axis=-1).astype(bool)
