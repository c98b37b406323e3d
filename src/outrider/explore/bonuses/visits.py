"""Counting visits to each observation within an episode."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from outrider.rollout.storage import Rollout
from outrider.spaces.fields import Field
from outrider.spaces.fingerprints import fingerprints
from outrider.types import Array, State


class EpisodicVisits(nn.Module):
    """Counts the newest frames of `fields`, exactly, for each environment's current episode."""

    def __init__(self, fields: Sequence[Field], slice_size: int) -> None:
        super().__init__()
        self.names, self.slice_size = [field.name for field in fields], slice_size
        self.tables: list[dict[int, int]] = []

    def count(self, rollout: Rollout) -> Array:
        """Return N(s') as [T, N], counting this visit and the episode's first observation."""
        keys = self._keys(rollout)
        before, after = keys[rollout.stacks[:-1, :, -1]], keys[rollout.next_stacks[..., -1]]
        return self._count(rollout, before, after)

    def _count(self, rollout: Rollout, before: Array, after: Array) -> Array:
        """Count each key of `after` in its episode, which begins with a key of `before`."""
        if len(self.tables) != rollout.shape[1]:
            self.tables = [{} for _ in range(rollout.shape[1])]
        counts = []
        for env, table in enumerate(self.tables):
            columns = (array[:, env].tolist() for array in (rollout.starts[:-1], before, after))
            for is_start, key, next_key in zip(*columns, strict=True):
                if is_start:
                    table.clear()
                    table[key] = 1
                table[next_key] = table.get(next_key, 0) + 1
                counts.append(table[next_key])
        return np.reshape(counts, rollout.shape[::-1]).T

    def _keys(self, rollout: Rollout) -> Array:
        keys, numbers = [], np.arange(len(rollout.pool))
        for start in range(0, len(numbers), self.slice_size):
            frames = rollout.pool.frames(numbers[start : start + self.slice_size])
            keys += fingerprints({name: frames[name].cpu().numpy() for name in self.names})
        return np.array(keys, np.uint64)

    def get_extra_state(self) -> State:
        return {"tables": [np.array([*table.items()], np.uint64) for table in self.tables]}

    def set_extra_state(self, state: State) -> None:
        self.tables = [dict(table.tolist()) for table in state["tables"]]
