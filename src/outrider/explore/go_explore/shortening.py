"""Shortening the new segments of a path, before the search builds on it.

Later it would be too late: a cut shifts the timing of all that follows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from outrider.explore.go_explore.cells import CellEncoder, as_rows
from outrider.explore.go_explore.paths import START_INTERVAL, Path, path_of, play
from outrider.explore.go_explore.search_env import SearchEnv, SearchStep
from outrider.explore.go_explore.trajectories import Trajectory
from outrider.types import Array, State

EFFORT = 40  # steps of shortening for each step of the segments
LONGEST_CUT = 256
LATE = 16  # steps after a reward was due, at which a cut is given up
BEST_GUESS = 0.4  # the chance of trying the likeliest cut, and then of the next


@dataclass
class Shortener:
    path: Path
    features: Array  # [steps, features]: the downscaled observations of the new segments
    effort: int  # in steps, that is left

    @classmethod
    def of(
        cls, env: SearchEnv, cells: CellEncoder, trajectory: Trajectory, best: Trajectory | None
    ) -> Self | None:
        """Begin where a trajectory leaves the `best` so far. Return None if it does not replay."""
        visited = play(env, trajectory.seed, actions := trajectory.all_actions())
        if (path := path_of(trajectory, visited)) is None:
            return None
        known = best.all_actions()[: len(actions) - 1] if best else actions[:0]
        shared = (known == actions[: len(known)]).all(axis=1).cumprod().sum()
        segments = visited[path.collected.searchsorted(path.collected[shared]) : -1]
        return cls(path, _features(cells, segments), EFFORT * len(segments))

    def cut(
        self, env: SearchEnv, cells: CellEncoder, rng: np.random.Generator, max_steps: int
    ) -> None:
        """Delete some steps, and keep the cut if the score is reached within `max_steps`."""
        path, first = self.path, len(self.path) - len(self.features)
        start = first + int(rng.integers(len(self.features)))
        count = self._likely_loop(start - first, rng)
        actions = np.delete(path.actions, slice(start, start + count), axis=0)
        start_state = path.start_states[start // START_INTERVAL]
        self.effort -= 1
        if not (count and env.go_to(start_state) and env.play(actions[start_state.length : start])):
            return
        visited = [env.now]
        for row in actions[start : start + max_steps]:
            if not env.can_take(row):
                return
            visited.append(now := env.step(row))
            self.effort -= 1
            if now.collected < path.collected[max(start, start + count + len(visited) - 1 - LATE)]:
                return
            if now.collected >= path.collected[-1] and now.score >= path.scores[-1]:
                self.path = path.changed_from(start, actions[: start + len(visited) - 1], visited)
                self.features = np.vstack(
                    [self.features[: start - first], _features(cells, visited[:-1])]
                )
                self.effort = min(self.effort, EFFORT * len(self.features))
                return

    def _likely_loop(self, start: int, rng: np.random.Generator) -> int:
        """Sample a loop's length, favouring long ones that end near where they began."""
        later = self.features[start + 1 : start + 1 + LONGEST_CUT]
        spread = np.ptp(self.features, axis=0)
        distances = (np.abs(later - self.features[start]) / np.where(spread, spread, 1)).sum(axis=1)
        counts = np.arange(1, len(later) + 1)
        order = np.argsort((distances + 1e-3) ** 3 / np.sqrt(counts), kind="stable")
        return int(counts[order[(rng.geometric(BEST_GUESS) - 1) % len(order)]]) if len(order) else 0

    def state_dict(self) -> State:
        return {"path": self.path.state_dict(), "looks": self.features, "effort": self.effort}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(Path.from_state(state["path"]), state["looks"], state["effort"])


def _features(cells: CellEncoder, visited: list[SearchStep]) -> Array:
    return as_rows(cells.downscale(each.observation) for each in visited)
