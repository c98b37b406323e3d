"""Training's environments, some of which start along a path. Those episodes are never scored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outrider.envs.reading import Transition
from outrider.envs.task import Task
from outrider.scouting.archive import draw
from outrider.scouting.paths import MARK, Path
from outrider.scouting.restoring import Restorable
from outrider.scouting.simulator import Simulator, gain_of
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays, Progress, State

RETRACED = "outrider/retraced"  # in the last `info` of a try
BEHIND = 50  # steps
RATE, FLOOR = 0.2, 0.01
SETTLING = 16  # idle frames, after which an emulator's last action is surely none


@dataclass
class Try:
    path: int
    mark: int
    gains: float = 0.0  # since the reset, as the path counts them
    lives: int = 0
    is_judged: bool = False


class Retracer(Restorable):
    """A try succeeds if it gains as much as the path next does, before it dies or falls behind."""

    def __init__(self, task: Task, count: int, seeds: Seeds, simulator: Simulator) -> None:
        super().__init__(task, range(count), seeds, simulator.backend.how)
        self.simulator = simulator
        self.paths: list[Path] = []
        self.chances: list[Array] = []  # of success, from each mark of each path
        self.retracing = 0  # how many of the environments, the last ones
        self.tries: dict[int, Try] = {}
        self._is_replaying = False
        self._dice = [self._emulator_at_start(i) for i in range(count * task.family.is_atari)]

    @property
    def mastered(self) -> float:
        """The share of marks from which most tries succeed."""
        return float(np.mean(np.concatenate(self.chances) > 0.5)) if self.paths else 0.0

    def state_dict(self) -> State:
        tries = [[i, *vars(each).values()] for i, each in sorted(self.tries.items())]
        return super().state_dict() | {"tries": tries}

    def replay(self, state: State, report: Progress) -> Arrays | None:
        self.tries = {i: Try(*fields) for i, *fields in state["tries"]}
        self._is_replaying = True
        try:
            return super().replay(state, report)
        finally:
            self._is_replaying = False

    def close(self) -> None:
        self.simulator.backend.close()
        super().close()

    def _begin(self, i: int, episode: int) -> Arrays:
        seed = self.seeds.integer(i, episode)
        if not self._is_replaying:
            self.tries.pop(i, None)
            # An evaluation that borrows these environments has seeds of another purpose.
            if i >= len(self.envs) - self.retracing and self.seeds.purpose == Purpose.TRAINING:
                self.tries[i] = self._choose(np.random.default_rng(seed))
        if i not in self.tries or (observation := self._join(i, self.tries[i], seed)) is None:
            self.tries.pop(i, None)
            return super()._begin(i, episode)
        self.reroll(i, seed)
        self.episodes[i], self.lengths[i], self.scores[i] = episode, 0, 0.0
        self.actions[i].clear()
        return observation

    def _choose(self, rng: np.random.Generator) -> Try:
        """Mostly where success is uncertain."""
        weights = [each * (1 - each) + FLOOR for each in self.chances]
        path = draw(rng, np.array([each.sum() for each in weights]))
        return Try(path, draw(rng, weights[path]))

    def _join(self, i: int, attempt: Try, seed: int) -> Arrays | None:
        """Bring an environment to where the try starts."""
        way = self.paths[attempt.path].marks[attempt.mark]
        attempt.gains, attempt.lives = way.gains, 0
        if self.how == "replay":
            observation = self.begin(i, way.seed)
            for row in way.all_actions():
                if not self._is_legal(row, observation):
                    return None
                self.simulator.replayed += 1
                observation, _, _, ended, _ = self.advance(i, row)
                if ended:
                    return None
            return observation
        if (snapshot := self.simulator.snapshot(way)) is None:
            return None
        if self._is_replaying:  # a clone may rely on there having been a reset
            self.begin(i, seed)
        if self._dice:
            self._shake_emulator(i, seed)
        return self.load(i, snapshot)

    def _step(self, i: int, row: Array, action: Any) -> Transition:
        outcome = super()._step(i, row, action)
        if (attempt := self.tries.get(i)) is None:
            return outcome
        gains, start, info = self.paths[attempt.path].gains, attempt.mark * MARK, outcome.info
        attempt.gains += gain_of(self.task, outcome.reward, outcome.terminated, info)
        lives = info["lives"] if "lives" in self.task.family.signals else 0
        has_died, attempt.lives = lives < attempt.lives, lives
        due = start + self.lengths[i] - BEHIND
        is_behind = start < due < len(gains) and attempt.gains < _nearly(gains, start, due)
        ended = outcome.ended or has_died or is_behind or due >= len(gains)
        next_gain = gains.searchsorted(gains[start], "right")
        has_gained = attempt.gains >= _nearly(gains, start, next_gain)
        if (has_gained or ended) and not attempt.is_judged:
            attempt.is_judged, chances = True, self.chances[attempt.path]
            chances[attempt.mark] += RATE * (has_gained - chances[attempt.mark])
        if not ended:
            return outcome
        # Falling behind is a failure. To bootstrap from there would let the critic drift.
        terminated = outcome.terminated or is_behind
        return outcome.cut_short()._replace(terminated=terminated, info={RETRACED: True, **info})

    def _emulator_at_start(self, i: int) -> Any:
        ale = self.envs[i].get_wrapper_attr("ale")
        self.begin(i, self.seeds.integer(i, 0))
        return ale.cloneState(include_rng=True)

    def _shake_emulator(self, i: int, seed: int) -> None:
        """Let the seed decide which actions stick. Seeding an emulator would load its game anew."""
        ale = self.envs[i].get_wrapper_attr("ale")
        ale.restoreState(self._dice[seed // 8 % len(self._dice)])
        for _ in range(SETTLING + seed // 8192 % SETTLING):
            ale.act(0)


def _nearly(gains: Array, start: int, t: int) -> float:
    """A gain may be smaller for coming later, as MiniGrid's is. Half of it will do."""
    before = gains[max(start, gains.searchsorted(gains[t]) - 1)]
    return float(before + (gains[t] - before) / 2)
