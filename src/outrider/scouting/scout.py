"""Scouting's stages, as updates of the one loop: search, shorten, retrace, and play on."""

from collections.abc import Sequence

import numpy as np

from outrider.envs.episodes import Episode
from outrider.learn.imitation import Imitation
from outrider.scouting import paths, ways
from outrider.scouting.archive import Archive
from outrider.scouting.cells import Cells
from outrider.scouting.paths import Path
from outrider.scouting.retracing import RETRACED, Retracer
from outrider.scouting.search import Search
from outrider.scouting.shortening import Draft
from outrider.settings.exploring import ScoutSettings
from outrider.state import Stateful
from outrider.system.seeds import Seeds
from outrider.types import Array, Metrics, State

SHORTENING = 0.3  # none begins while it has had more than this share of the steps
MAX_PATHS = 256
# The share of the environments that retrace, as (with the paths learned, with them not).
EARLY_SHARES, LATE_SHARES = (0.25, 0.875), (0.0, 0.75)
LATE, END = 0.6, 0.9  # between these points of learning, whole episodes take over


class Scout(Stateful):
    saved = ("search", "rng", "resets", "cut")

    def __init__(
        self, settings: ScoutSettings, retracer: Retracer, imitation: Imitation, seeds: Seeds
    ) -> None:
        self.budget, self.retracer, self.imitation = settings.steps, retracer, imitation
        self.simulator, self.seeds, self.rng = retracer.simulator, seeds, seeds.generator()
        archive = Archive(Cells(self.simulator.spaces.frames), settings.cells)
        self.search = Search(self.simulator, archive, self.rng)
        self.resets = 0  # that have been searched from
        self.cut = 0  # steps that went to shortening
        self.draft: Draft | None = None

    def scout(self, steps: int) -> int:
        """Search and shorten for about so many steps. Gives how many it took."""
        simulator, search, began = self.simulator, self.search, self.simulator.steps
        with simulator.backend.copies.kept_apart():
            while (left := self.budget - simulator.steps) > 0 and simulator.steps < began + steps:
                if self.draft:
                    self._shorten(self.draft, left)
                elif search.is_exhausted:
                    self._keep_best()
                    self._search_from_a_new_reset()
                elif record := search.explore(left, self.cut <= SHORTENING * simulator.steps):
                    self.draft = Draft.of(simulator, search.cells, record, search.best)
            if simulator.steps >= self.budget:
                self._end_draft()
                self._keep_best()
                self._name_the_prize()
                self._hand_over()
        return simulator.steps - began

    def prepare(self, progress: float) -> None:
        """Decide how many environments retrace, with this share of learning done."""
        need = 1 - self.retracer.chance_to_finish
        shares = [np.interp(need, (0, 1), each) for each in (EARLY_SHARES, LATE_SHARES)]
        share = np.interp(progress, (LATE, END), shares) * bool(self.retracer.paths)
        self.retracer.retracing = int(share * len(self.retracer.envs))

    def whole(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Those that began with a true reset."""
        return [each for each in episodes if RETRACED not in each.extras]

    def metrics(self, is_searching: bool) -> Metrics:
        found = [*self.retracer.paths, *([self.draft.path] if self.draft else [])]
        ends = [(float(path.scores[-1]), -len(path)) for path in found]
        ends += [(way.score, -way.length) for way in filter(None, [self.search.best])]
        own = {"paths": float(len(self.retracer.paths))}
        own |= {"best_score": max(ends)[0], "best_length": -max(ends)[1]} if ends else {}
        if is_searching and (cells := len(self.search.archive)):
            own |= {"cells": cells, "detail": self.search.cells.detail}
        if not is_searching:
            own |= {"mastered": self.retracer.mastered, "retracing": self.retracer.retracing}
        return {f"scout/{name}": value for name, value in own.items()}

    def state_dict(self) -> State:
        return super().state_dict() | {
            "steps": self.simulator.steps,
            "replayed": self.simulator.replayed,
            "draft": self.draft and self.draft.state_dict(),
            "paths": [path.state_dict() for path in self.retracer.paths],
            "chances": self.retracer.chances,
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.simulator.steps, self.simulator.replayed = state["steps"], state["replayed"]
        draft = state["draft"]
        self.draft = draft and Draft(Path(**draft["path"]), draft["looks"], draft["effort"])
        self.retracer.paths = [Path(**each) for each in state["paths"]]
        self.retracer.chances = [each.copy() for each in state["chances"]]
        if self.simulator.steps >= self.budget:
            self._name_the_prize()

    def _search_from_a_new_reset(self) -> None:
        self.simulator.forget(but={path.seed for path in self.retracer.paths})
        self.resets += 1
        self.search.open(self.seeds.integer(self.resets))

    def _shorten(self, draft: Draft, left: int) -> None:
        before = self.simulator.steps
        draft.cut(self.simulator, self.search.cells, self.rng, left)
        self.cut += self.simulator.steps - before
        if draft.effort <= 0:
            self._end_draft()

    def _end_draft(self) -> None:
        if self.draft:
            self.search.adopt(self.draft.path.way)
        self.draft = None

    def _keep_best(self) -> None:
        """End the search from one reset. The paths with the highest scores stay."""
        found = self.retracer.paths
        if way := self.search.best:
            moments = paths.play(self.simulator, way.seed, way.all_actions())
            found += filter(None, [paths.path_of(way, moments)])
        self.retracer.paths = sorted(found, key=lambda path: -path.scores[-1])[:MAX_PATHS]
        self.retracer.chances = [np.zeros(len(path.marks)) for path in self.retracer.paths]
        self.search.close()

    def _name_the_prize(self) -> None:
        prizes = (float(np.diff(path.gains).max()) for path in self.retracer.paths)
        self.imitation.stream.prize = max(prizes, default=0.0)

    def _hand_over(self) -> None:
        """Give imitation what each path saw, as far as it has room."""
        self.search.recent.clear()
        self.simulator.forget(but={path.seed for path in self.retracer.paths})
        kept, episodes = self.imitation.kept, []
        room = kept.room - sum(map(len, kept.given))
        for path in self.retracer.paths:
            moments = paths.play(self.simulator, path.seed, path.actions) if room > 0 else []
            if len(moments) > len(path):
                rewards = np.array([each.reward for each in moments[1:]])
                seen = paths.frames_of(moments), path.actions, rewards, moments[-1].terminated
                episodes.append(kept.episode(*seen).part(0, min(room, len(path))))
                room -= len(path)
        self.imitation.learn_from(episodes)


def best_path_in(state: State) -> tuple[int, Array, float] | None:
    """The seed, the actions and the score of the best that a saved `Scout` had found."""
    saved = [*state["paths"], *([state["draft"]["path"]] if state["draft"] else [])]
    found = [(each["seed"], each["actions"], float(each["scores"][-1])) for each in saved]
    found += [(e.seed, e.all_actions(), e.score) for e in ways.unpack(state["search"]["best"])]
    return max(found, key=lambda each: (each[2], -len(each[1])), default=None)
