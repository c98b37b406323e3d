"""Training's environments, some of which start along a path. Those episodes are never scored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outrider.envs.families.atari import FRAME_SKIP
from outrider.envs.reading import Transition
from outrider.envs.task import Task
from outrider.scouting.archive import draw
from outrider.scouting.curriculum import chances_to_reach, worth_of_marks
from outrider.scouting.paths import MARK, Path
from outrider.scouting.restoring import Restorable, Snapshot
from outrider.scouting.simulator import Simulator, gain_of
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays, Progress, State

RETRACED = "outrider/retraced"  # in the last `info` of a try
BEHIND = 50  # steps
ONWARD = 50  # steps after a success, so that the next leg is learned from where this one leaves it
ROAMERS = 3  # one environment in so many plays on after its try, to learn the way back
PATIENCE = 300  # steps that it may then go without a gain
RATE = 0.2  # at which a mark's chance follows its tries
PAUSE = 128  # frames of an emulator, at most
SETTLING = 16  # idle frames, after which an emulator's last action is surely none


@dataclass
class Try:
    path: int
    mark: int
    gains: float = 0.0  # since the reset, as the path counts them
    lives: int = 0
    judged_at: int = 0  # its length when it succeeded or failed
    gained_at: int = 0  # and at its last gain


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
        emulators = range(count * task.family.is_atari)
        self._openings = [self.save(i, self.begin(i, seeds.integer(i, 0))) for i in emulators]
        self._dice = [self._emulator(i).cloneState(include_rng=True) for i in emulators]

    @property
    def mastered(self) -> float:
        """The share of marks from which most tries succeed."""
        return float(np.mean(np.concatenate(self.chances) > 0.5)) if self.paths else 0.0

    @property
    def chance_to_finish(self) -> float:
        """Of getting through a path from its start, leg by leg."""
        ends = [each[-1] for each in map(chances_to_reach, self.paths, self.chances)]
        return float(np.mean(ends)) if ends else 1.0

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
        attempt = self.tries.pop(i, None)  # the way to its start is no part of it
        if not self._is_replaying:
            # An evaluation that borrows these environments has seeds of another purpose.
            retraces = (
                self.seeds.purpose == Purpose.TRAINING and i >= len(self.envs) - self.retracing
            )
            attempt = self._choose(np.random.default_rng(seed)) if retraces else None
        if attempt is None or (observation := self._join(i, attempt, seed)) is None:
            return super()._begin(i, episode)
        self.tries[i] = attempt
        self.reroll(i, seed)
        self._count_anew(i, episode)
        return observation

    def _choose(self, rng: np.random.Generator) -> Try:
        weights = [*map(worth_of_marks, self.paths, self.chances)]
        path = draw(rng, np.array([each.sum() for each in weights]))
        return Try(path, draw(rng, weights[path]))

    def _join(self, i: int, attempt: Try, seed: int) -> Arrays | None:
        """Bring an environment to where the try starts."""
        # A game's opening varies in timing, and whole games are too long to show it often.
        opens = self.task.family.is_atari and _roams(i)
        attempt.mark = 0 if opens else attempt.mark
        way = self.paths[attempt.path].marks[attempt.mark]
        attempt.gains, attempt.lives, attempt.gained_at = way.gains, 0, 0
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
        if not self.task.family.is_atari:
            return self.load(i, snapshot)
        self._shake_emulator(i, seed)
        if opens:
            return self.load(i, self._openings[seed % len(self._openings)])
        return self._after_pause(i, snapshot, seed) or self.load(i, snapshot)

    def _step(self, i: int, row: Array, action: Any) -> Transition:
        outcome = super()._step(i, row, action)
        if (attempt := self.tries.get(i)) is None:
            return outcome
        length, info = int(self.lengths[i]), outcome.info
        gain = gain_of(self.task, outcome.reward, outcome.terminated, info)
        attempt.gains += gain
        attempt.gained_at = length if gain > 0 else attempt.gained_at
        ended, is_behind = self._judge(attempt, length, outcome)
        if _roams(i) and attempt.judged_at:
            is_behind = length >= max(attempt.gained_at, attempt.judged_at) + PATIENCE
            ended = outcome.ended or is_behind
        if not ended:
            return outcome
        # Falling behind is a failure. To bootstrap from there would let the critic drift.
        terminated = outcome.terminated or is_behind
        return outcome.cut_short()._replace(terminated=terminated, info={RETRACED: True, **info})

    def _judge(self, attempt: Try, length: int, outcome: Transition) -> tuple[bool, bool]:
        """Tell its mark how it went. Gives whether it is over, and whether it fell behind."""
        gains, start = self.paths[attempt.path].gains, attempt.mark * MARK
        lives = outcome.info["lives"] if "lives" in self.task.family.signals else 0
        has_died, attempt.lives = lives < attempt.lives, lives
        due = start + length - BEHIND
        is_behind = start < due < len(gains) and attempt.gains < _nearly(gains, start, due)
        is_done = 0 < attempt.judged_at <= length - ONWARD
        ended = outcome.ended or has_died or is_behind or is_done or due >= len(gains)
        next_gain = gains.searchsorted(gains[start], "right")
        has_gained = attempt.gains >= _nearly(gains, start, next_gain)
        if (has_gained or ended) and not attempt.judged_at:
            attempt.judged_at, chances = length, self.chances[attempt.path]
            chances[attempt.mark] += RATE * (has_gained - chances[attempt.mark])
        return ended, is_behind

    def _emulator(self, i: int) -> Any:
        return self.envs[i].get_wrapper_attr("ale")

    def _shake_emulator(self, i: int, seed: int) -> None:
        """Let the seed decide which actions stick. Seeding an emulator would load its game anew."""
        ale = self._emulator(i)
        ale.restoreState(self._dice[seed // 8 % len(self._dice)])
        for _ in range(SETTLING + seed // 8192 % SETTLING):
            ale.act(0)

    def _after_pause(self, i: int, snapshot: Snapshot, seed: int) -> Arrays | None:
        """Half of the tries begin late, or the policy would learn the path's timing by heart.

        None for the others, and if waiting here ends a life or is rewarded.
        """
        frames = int(np.random.default_rng([seed, 1]).integers(-PAUSE, PAUSE))
        if frames < 0:
            return None
        ale, idle = self._emulator(i), np.zeros(self.spaces.actions.width, "f")
        self.load(i, snapshot)
        lives, (steps, odd_frames) = ale.lives(), divmod(frames, FRAME_SKIP)
        if any(ale.act(0) for _ in range(odd_frames)):
            return None
        for _ in range(steps + 1):
            self.simulator.replayed += 1
            observation, reward, _, ended, _ = self.advance(i, idle)
            if reward or ended or ale.lives() < lives:
                return None
        return observation


def _roams(env: int) -> bool:
    return env % ROAMERS == 0


def _nearly(gains: Array, start: int, t: int) -> float:
    """A gain may be smaller for coming later, as MiniGrid's is. Half of it will do."""
    before = gains[max(start, gains.searchsorted(gains[t]) - 1)]
    return float(before + (gains[t] - before) / 2)
