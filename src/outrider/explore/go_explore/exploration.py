"""Go-Explore's exploration phase: search from one reset after another, and keep the best paths."""

from collections.abc import Iterator

from outrider.explore.go_explore import paths, trajectories
from outrider.explore.go_explore.archive import Archive
from outrider.explore.go_explore.cells import CellEncoder
from outrider.explore.go_explore.paths import Path
from outrider.explore.go_explore.search import Search
from outrider.explore.go_explore.search_env import SearchEnv, SearchStep
from outrider.explore.go_explore.shortening import Shortener
from outrider.settings.exploring import ScoutSettings
from outrider.state import Stateful
from outrider.system.seeds import Seeds
from outrider.types import Array, Metrics, State

SHORTENING_SHARE = 0.3  # of the steps so far; above it, no new shortening begins
MAX_PATHS = 256


class Exploration(Stateful):
    """Spends `settings.steps` steps of the run. Its result is `paths`, the best first."""

    saved = ("search", "rng", "resets", "cut")

    def __init__(self, settings: ScoutSettings, env: SearchEnv, seeds: Seeds) -> None:
        self.budget, self.env, self.seeds, self.rng = settings.steps, env, seeds, seeds.generator()
        archive = Archive(CellEncoder(env.spaces.frames), settings.cells)
        self.search = Search(env, archive, self.rng)
        self.paths: list[Path] = []
        self.resets = 0  # how many have been searched from
        self.cut = 0  # the steps that went to shortening
        self.shortener: Shortener | None = None

    @property
    def is_done(self) -> bool:
        return self.env.steps >= self.budget

    def run(self, steps: int) -> int:
        """Search and shorten for about this many steps, and return how many it took."""
        env, search, began = self.env, self.search, self.env.steps
        with env.backend.guard.private_generators():
            while (left := self.budget - env.steps) > 0 and env.steps < began + steps:
                if self.shortener:
                    self._shorten(self.shortener, left)
                elif search.is_exhausted:
                    self._keep_best_path()
                    self._search_from_a_new_reset()
                elif record := search.explore(left, self.cut <= SHORTENING_SHARE * env.steps):
                    self.shortener = Shortener.of(env, search.cells, record, search.best)
            if self.is_done:
                self._finish_shortening()
                self._keep_best_path()
                search.recent.clear()
                env.forget(but={path.seed for path in self.paths})
        return env.steps - began

    def replays(self) -> Iterator[tuple[Path, list[SearchStep]]]:
        """Play each path again, and yield those that hold, with all that they showed."""
        for path in self.paths:
            with self.env.backend.guard.private_generators():
                visited = paths.play(self.env, path.seed, path.actions)
            if len(visited) > len(path):
                yield path, visited

    def metrics(self) -> Metrics:
        found = [*self.paths, self.shortener.path] if self.shortener else self.paths
        ends = [(float(path.scores[-1]), -len(path)) for path in found]
        if best := self.search.best:
            ends.append((best.score, -best.length))
        metrics = {"scout/paths": float(len(self.paths))}
        if ends:
            metrics |= {"scout/best_score": max(ends)[0], "scout/best_length": -max(ends)[1]}
        if cells := len(self.search.archive):
            metrics |= {"scout/cells": cells, "scout/detail": self.search.cells.detail}
        return metrics

    def state_dict(self) -> State:
        return super().state_dict() | {
            "steps": self.env.steps,
            "replayed": self.env.replayed,
            "draft": self.shortener and self.shortener.state_dict(),
            "paths": [path.state_dict() for path in self.paths],
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.env.steps, self.env.replayed = state["steps"], state["replayed"]
        self.shortener = state["draft"] and Shortener.from_state(state["draft"])
        self.paths = [Path.from_state(path) for path in state["paths"]]

    def _search_from_a_new_reset(self) -> None:
        self.env.forget(but={path.seed for path in self.paths})
        self.resets += 1
        self.search.open(self.seeds.integer(self.resets))

    def _shorten(self, shortener: Shortener, max_steps: int) -> None:
        before = self.env.steps
        shortener.cut(self.env, self.search.cells, self.rng, max_steps)
        self.cut += self.env.steps - before
        if shortener.effort <= 0:
            self._finish_shortening()

    def _finish_shortening(self) -> None:
        if self.shortener:
            self.search.adopt(self.shortener.path.trajectory)
        self.shortener = None

    def _keep_best_path(self) -> None:
        """End the search from one reset, and keep its best trajectory if that holds on replay."""
        if best := self.search.best:
            visited = paths.play(self.env, best.seed, best.all_actions())
            self.paths += filter(None, [paths.path_of(best, visited)])
        self.paths = sorted(self.paths, key=lambda path: -path.scores[-1])[:MAX_PATHS]
        self.search.close()


def best_path_in(state: State) -> tuple[int, Array, float] | None:
    """Return the seed, actions and score of the best path in a saved `Exploration`."""
    saved = [*state["paths"], state["draft"]["path"]] if state["draft"] else state["paths"]
    found = [(path["seed"], path["actions"], float(path["scores"][-1])) for path in saved]
    for best in trajectories.unpack(state["search"]["best"]):
        found.append((best.seed, best.all_actions(), best.score))
    return max(found, key=lambda path: (path[2], -len(path[1])), default=None)
