"""Shortening the new legs of a path, before the search builds on it.

Later it would be too late: a cut shifts the timing of all that follows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from outrider.scouting.cells import Cells, looks_of
from outrider.scouting.paths import MARK, Path, path_of, play
from outrider.scouting.simulator import Moment, Simulator
from outrider.scouting.ways import Way
from outrider.types import Array, State

EFFORT = 40  # steps of shortening for each step of the legs
LONGEST_CUT = 256
LATE = 16  # steps after a reward was due, at which a cut is given up
BEST_GUESS = 0.4  # the chance of trying the likeliest cut, and then of the next


@dataclass
class Draft:
    path: Path
    looks: Array  # [steps of the legs, numbers]: a sketch of what each was taken on
    effort: int  # in steps, that is left

    @classmethod
    def of(cls, simulator: Simulator, cells: Cells, way: Way, best: Way | None) -> Self | None:
        """From the leg in which it leaves the `best` so far. None if it does not hold on replay."""
        moments = play(simulator, way.seed, actions := way.all_actions())
        if (path := path_of(way, moments)) is None:
            return None
        known = best.all_actions()[: len(actions) - 1] if best else actions[:0]
        shared = (known == actions[: len(known)]).all(axis=1).cumprod().sum()
        legs = moments[path.gains.searchsorted(path.gains[shared]) : -1]
        return cls(path, _looks(cells, legs), EFFORT * len(legs))

    def cut(self, simulator: Simulator, cells: Cells, rng: np.random.Generator, most: int) -> None:
        """Delete a stretch, and keep the cut if the score holds within `most` steps."""
        path, first = self.path, len(self.path) - len(self.looks)
        start = first + int(rng.integers(len(self.looks)))
        count = self._likely_loop(start - first, rng)
        actions = np.delete(path.actions, slice(start, start + count), axis=0)
        mark = path.marks[start // MARK]
        self.effort -= 1
        if not (count and simulator.go_to(mark) and simulator.play(actions[mark.length : start])):
            return
        moments = [simulator.now]
        for row in actions[start : start + most]:
            if not simulator.can_take(row):
                return
            moments.append(now := simulator.step(row))
            self.effort -= 1
            if now.gains < path.gains[max(start, start + count + len(moments) - 1 - LATE)]:
                return
            if now.gains >= path.gains[-1] and now.score >= path.scores[-1]:
                self.path = path.changed_from(start, actions[: start + len(moments) - 1], moments)
                self.looks = np.vstack([self.looks[: start - first], _looks(cells, moments[:-1])])
                self.effort = min(self.effort, EFFORT * len(self.looks))
                return

    def _likely_loop(self, start: int, rng: np.random.Generator) -> int:
        """A number of steps after which things look much as they did before, and rather many."""
        later, spread = self.looks[start + 1 : start + 1 + LONGEST_CUT], np.ptp(self.looks, axis=0)
        distances = (np.abs(later - self.looks[start]) / np.where(spread, spread, 1)).sum(axis=1)
        counts = np.arange(1, len(later) + 1)
        order = np.argsort((distances + 1e-3) ** 3 / np.sqrt(counts), kind="stable")
        return int(counts[order[(rng.geometric(BEST_GUESS) - 1) % len(order)]]) if len(order) else 0

    def state_dict(self) -> State:
        return {"path": self.path.state_dict(), "looks": self.looks, "effort": self.effort}


def _looks(cells: Cells, moments: list[Moment]) -> Array:
    return looks_of(cells.sketch(each.observation) for each in moments)
