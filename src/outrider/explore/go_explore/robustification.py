"""Go-Explore's robustification phase: environments that may start along a path.

Such a practice episode is learned from, but never scored.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outrider.envs.families.atari import FRAME_SKIP
from outrider.envs.reading import Transition
from outrider.envs.task import Task
from outrider.explore.go_explore.archive import draw
from outrider.explore.go_explore.curriculum import reach_probabilities, start_weights
from outrider.explore.go_explore.paths import START_INTERVAL, Path
from outrider.explore.go_explore.search_env import SearchEnv, positive_reward
from outrider.explore.go_explore.snapshots import RestorableBackend, SavedState
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays, Metrics, Progress, State

PRACTICE = "outrider/retraced"  # in the last `info` of a practice episode
MAX_LAG = 50  # steps behind the path, at which a practice episode fails
STEPS_AFTER_SUCCESS = 50  # so that the next segment is learned from where this one ends
ROAMERS = 3  # one environment in so many plays on after its practice, to learn to recover
PATIENCE = 300  # steps that it may then go without a reward
RATE = 0.2  # at which a start state's success rate follows its episodes
PAUSE = 128  # frames of an emulator, at most
SETTLING = 16  # idle frames, after which an emulator's last action is surely none

# The share of the environments that practise, as (with the paths learned, with them not).
EARLY_SHARES, LATE_SHARES = (0.25, 0.875), (0.0, 0.75)
LATE, END = 0.6, 0.9  # between these shares of training, whole episodes take over


@dataclass
class Practice:
    path: int
    start_state: int
    collected: float = 0.0  # since the reset, as the path counts them
    lives: int = 0
    judged_at: int = 0  # its length when it succeeded or failed
    gained_at: int = 0  # and at its last reward


class RobustificationBackend(RestorableBackend):
    """A practice episode succeeds if it gets the path's next reward before it dies or lags."""

    def __init__(self, task: Task, count: int, seeds: Seeds, search_env: SearchEnv) -> None:
        super().__init__(task, range(count), seeds, search_env.backend.method)
        self.search_env = search_env
        self.paths: list[Path] = []
        self.success_rates: list[Array] = []  # from each start state of each path
        self.num_practising = 0  # how many of the environments, the last ones
        self.practices: dict[int, Practice] = {}
        self._is_replaying = False
        emulators = range(count * task.family.is_atari)
        self._openings = [self.save(i, self.begin(i, seeds.integer(i, 0))) for i in emulators]
        self._random_states = [self._emulator(i).cloneState(include_rng=True) for i in emulators]

    def follow(self, paths: list[Path]) -> None:
        self.paths = paths
        self.success_rates = [np.zeros(len(path.start_states)) for path in paths]

    def schedule(self, progress: float) -> None:
        """Decide how many environments practise, with this share of training done."""
        need = 1 - self.finish_probability
        shares = [np.interp(need, (0, 1), ends) for ends in (EARLY_SHARES, LATE_SHARES)]
        share = np.interp(progress, (LATE, END), shares) if self.paths else 0
        self.num_practising = int(share * len(self.envs))

    def metrics(self) -> Metrics:
        """`mastered` is the share of start states from which most episodes succeed."""
        mastered = float(np.mean(np.concatenate(self.success_rates) > 0.5)) if self.paths else 0.0
        return {"scout/mastered": mastered, "scout/retracing": self.num_practising}

    @property
    def finish_probability(self) -> float:
        """The chance to get through a path from its start, segment by segment."""
        ends = [each[-1] for each in map(reach_probabilities, self.paths, self.success_rates)]
        return float(np.mean(ends)) if ends else 1.0

    def state_dict(self) -> State:
        practices = [[i, *vars(each).values()] for i, each in sorted(self.practices.items())]
        return super().state_dict() | {"tries": practices}

    def replay(self, state: State, report: Progress) -> Arrays | None:
        self.practices = {i: Practice(*fields) for i, *fields in state["tries"]}
        self._is_replaying = True
        try:
            return super().replay(state, report)
        finally:
            self._is_replaying = False

    def close(self) -> None:
        self.search_env.backend.close()
        super().close()

    def _begin(self, i: int, episode: int) -> Arrays:
        seed = self.seeds.integer(i, episode)
        practice = self.practices.pop(i, None)  # the steps to its start are no part of it
        if not self._is_replaying:
            # An evaluation that borrows these environments has seeds of another purpose.
            practises = (
                self.seeds.purpose == Purpose.TRAINING and i >= len(self.envs) - self.num_practising
            )
            practice = self._choose(np.random.default_rng(seed)) if practises else None
        if practice is None or (observation := self._join(i, practice, seed)) is None:
            return super()._begin(i, episode)
        self.practices[i] = practice
        self.reseed(i, seed)
        self._count_anew(i, episode)
        return observation

    def _choose(self, rng: np.random.Generator) -> Practice:
        weights = [*map(start_weights, self.paths, self.success_rates)]
        path = draw(rng, np.array([each.sum() for each in weights]))
        return Practice(path, draw(rng, weights[path]))

    def _join(self, i: int, practice: Practice, seed: int) -> Arrays | None:
        """Bring an environment to where a practice episode starts."""
        # A game's opening varies in timing, and whole games are too long to show it often.
        opens = self.task.family.is_atari and _roams(i)
        practice.start_state = 0 if opens else practice.start_state
        trajectory = self.paths[practice.path].start_states[practice.start_state]
        practice.collected, practice.lives, practice.gained_at = (trajectory.collected, 0, 0)
        if self.method == "replay":
            observation = self.begin(i, trajectory.seed)
            for row in trajectory.all_actions():
                if not self._is_legal(row, observation):
                    return None
                self.search_env.replayed += 1
                observation, _, _, ended, _ = self.advance(i, row)
                if ended:
                    return None
            return observation
        if (snapshot := self.search_env.snapshot(trajectory)) is None:
            return None
        has_reset = bool(self.carried) and self.carried[i].has_reset
        if self._is_replaying and self.method == "clone" and not has_reset:
            self.begin(i, seed)  # a clone may rely on an earlier reset
        if not self.task.family.is_atari:
            return self.load(i, snapshot)
        self._randomize_emulator(i, seed)
        if opens:
            return self.load(i, self._openings[seed % len(self._openings)])
        return self._after_pause(i, snapshot, seed) or self.load(i, snapshot)

    def _step(self, i: int, row: Array, action: Any) -> Transition:
        outcome = super()._step(i, row, action)
        if (practice := self.practices.get(i)) is None:
            return outcome
        length, info = int(self.lengths[i]), outcome.info
        gain = positive_reward(self.task, outcome.reward, outcome.terminated, info)
        practice.collected += gain
        practice.gained_at = length if gain > 0 else practice.gained_at
        ended, is_behind = self._judge(practice, length, outcome)
        if _roams(i) and practice.judged_at:
            is_behind = length >= max(practice.gained_at, practice.judged_at) + PATIENCE
            ended = outcome.done or is_behind
        if not ended:
            return outcome
        # Falling behind is a failure. To bootstrap from there would let the critic drift.
        terminated = outcome.terminated or is_behind
        return outcome.as_final()._replace(terminated=terminated, info={PRACTICE: True, **info})

    def _judge(self, practice: Practice, length: int, outcome: Transition) -> tuple[bool, bool]:
        """Update the success rate, and return whether the episode is over and whether it lagged."""
        collected = self.paths[practice.path].collected
        start = practice.start_state * START_INTERVAL
        lives = outcome.info["lives"] if "lives" in self.task.family.signals else 0
        has_died, practice.lives = lives < practice.lives, lives
        due = start + length - MAX_LAG
        is_due = start < due < len(collected)
        is_behind = is_due and practice.collected < _nearly(collected, start, due)
        is_done = 0 < practice.judged_at <= length - STEPS_AFTER_SUCCESS
        ended = outcome.done or has_died or is_behind or is_done or due >= len(collected)
        next_gain = collected.searchsorted(collected[start], "right")
        has_gained = practice.collected >= _nearly(collected, start, next_gain)
        if (has_gained or ended) and not practice.judged_at:
            practice.judged_at, rates = length, self.success_rates[practice.path]
            rates[practice.start_state] += RATE * (has_gained - rates[practice.start_state])
        return ended, is_behind

    def _emulator(self, i: int) -> Any:
        return self.envs[i].get_wrapper_attr("ale")

    def _randomize_emulator(self, i: int, seed: int) -> None:
        """Let the seed decide which actions stick. Seeding an emulator would load its game anew."""
        ale = self._emulator(i)
        ale.restoreState(self._random_states[seed // 8 % len(self._random_states)])
        for _ in range(SETTLING + seed // 8192 % SETTLING):
            ale.act(0)

    def _after_pause(self, i: int, snapshot: SavedState, seed: int) -> Arrays | None:
        """Begin half of the episodes late, or the policy would learn the path's timing by heart.

        Return None for the others, and if waiting here ends a life or is rewarded.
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
            self.search_env.replayed += 1
            observation, reward, _, ended, _ = self.advance(i, idle)
            if reward or ended or ale.lives() < lives:
                return None
        return observation


def _roams(env: int) -> bool:
    return env % ROAMERS == 0


def _nearly(collected: Array, start: int, t: int) -> float:
    """Return the sum that counts as step t's. Half its reward will do, since late ones shrink."""
    before = collected[max(start, collected.searchsorted(collected[t]) - 1)]
    return float(before + (collected[t] - before) / 2)
