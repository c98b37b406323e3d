"""What an agent has to beat: random play, or else its own first episodes."""

import math
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple, Self

import numpy as np

from outrider.envs.episodes import Episode
from outrider.envs.opening import open_envs
from outrider.envs.vector import VectorEnv
from outrider.experiment.saved import SavedRun
from outrider.experiment.tasks import open_task, played_by
from outrider.runs.directory import RunDirectory
from outrider.runs.scoreboard import WINDOW
from outrider.spaces.fields import MASK
from outrider.system.seeds import Purpose, Seeds
from outrider.types import State

MAX_EPISODES, MAX_STEPS, MAX_SECONDS = 400, 50_000, 10.0  # of random play
USUAL_STEPS = 10_000  # it goes on beyond these only while few episodes have ended
MIN_EPISODES = 5  # fewer say nothing about the spread of returns
MANY_EPISODES = 30  # from here on, their own spread can be trusted
STANDARD_ERRORS = 3  # a smaller gain in return may be luck


class Score(NamedTuple):
    """The returns of some episodes."""

    mean: float
    std: float
    episodes: int
    success_rate: float = math.nan  # NaN, which passes no threshold, if the task reports none
    best: float = math.inf
    longest: int = 0  # in steps

    @classmethod
    def of(cls, episodes: Sequence[State]) -> Self:
        """Return the score of these rows of `episodes.jsonl`."""
        returns = np.array([each["return"] for each in episodes])
        successes = [each["success"] for each in episodes]
        is_reported = any(each is not None for each in successes)
        return cls(
            mean=float(returns.mean()),
            std=float(returns.std()),
            episodes=len(returns),
            success_rate=sum(map(bool, successes)) / len(returns) if is_reported else math.nan,
            best=float(returns.max()),
            longest=max(each["length"] for each in episodes),
        )

    def beats(self, other: "Score", errors: float = STANDARD_ERRORS) -> bool:
        """Return whether this mean is higher by more than luck would explain."""
        # A few episodes may have missed a rare outcome, so they are given the wider spread.
        widest = max(self.std, other.std)
        own = self.std if self.episodes >= MANY_EPISODES else widest
        error = math.sqrt(own**2 / self.episodes + widest**2 / other.episodes)
        rounding = 1e-6 * abs(other.mean)
        # Random walks have returns so scattered that the mean of a few is vague.
        is_apart = min(self.episodes, other.episodes) >= MIN_EPISODES and (
            self.mean - errors * self.std > other.best + rounding
        )
        return is_apart or self.mean - other.mean > errors * error + rounding


def random_play(run: RunDirectory, trust_code: bool) -> Score | None:
    """Return the score of uniformly random legal actions, or None if it cannot be had quickly."""
    with suppress(Exception):  # the report is worth having, whatever an environment does
        saved = SavedRun.open(run.path, "latest", trust_code)
        seeds = Seeds(saved.config.run.seed, Purpose.PROBE)
        with closing(open_task(saved.config, saved.code)) as task:
            task = played_by(saved.checkpoint.spaces, task)
            with closing(open_envs(task, task.size or 1, seeds)) as envs:
                return _play(envs, seeds.generator())
    return None


def first_episodes(episodes: Sequence[State], num_envs: int) -> Score | None:
    """Return the score of the episodes that began first. The first to end are the short ones."""
    count = max(num_envs, min(WINDOW, len(episodes) // 4), MIN_EPISODES)
    by_start = sorted(episodes, key=lambda each: each["step"] - num_envs * each["length"])
    return Score.of(by_start[:count]) if len(episodes) >= 2 * count else None


def _play(envs: VectorEnv, rng: np.random.Generator) -> Score | None:
    """Count as many episodes from each environment, or short ones would count for more."""
    waiting: dict[int, list[Episode]] = {}
    counted: list[State] = []
    envs.reset()
    deadline = time.monotonic() + MAX_SECONDS
    for step in range(MAX_STEPS):
        actions = envs.spaces.actions.sample(rng, envs.num_envs, envs.observations.get(MASK))
        for episode in envs.step(actions)[1]:
            waiting.setdefault(episode.env, []).append(episode)
        if len(waiting) == envs.num_envs:
            counted += [each[0].row() for each in waiting.values()]
            waiting = {env: each[1:] for env, each in waiting.items() if each[1:]}
        wanted = MAX_EPISODES if step < USUAL_STEPS else MANY_EPISODES
        if len(counted) >= wanted or time.monotonic() > deadline:
            break
    return Score.of(counted) if len(counted) >= MIN_EPISODES else None
