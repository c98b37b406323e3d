"""Comparing a run's score with a baseline: random play, or else its own first episodes."""

import math
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from outrider.config.schema import Config
from outrider.envs.episodes import Episode
from outrider.envs.opening import open_envs
from outrider.envs.vector import VectorEnv
from outrider.experiment.saved import SavedRun
from outrider.experiment.tasks import open_task, played_by
from outrider.runs.directory import RunDirectory
from outrider.runs.logs import read_rows
from outrider.runs.scoreboard import WINDOW
from outrider.settings.values import resolved
from outrider.spaces.fields import MASK
from outrider.system.references import UNNAMED
from outrider.system.seeds import Purpose, Seeds
from outrider.tools.report.history import History
from outrider.types import State

MAX_EPISODES, MAX_STEPS, MAX_SECONDS = 400, 50_000, 10.0  # of random play
USUAL_STEPS = 10_000  # it goes on beyond these only while few episodes have ended
MIN_EPISODES = 5  # fewer say nothing about the spread of returns
MANY_EPISODES = 30  # from here on, their own spread can be trusted
STANDARD_ERRORS = 3  # a smaller gain in return may be luck
Played: TypeAlias = dict[str, "Score | None"]  # the score of random play, by task
RECENT = 0.95  # an evaluation stands for the agent if it came after this share of the steps so far
PEAK_ERRORS = 5  # the best of many scores is also the luckiest


class Score(NamedTuple):
    """The returns of some episodes."""

    mean: float
    std: float
    episodes: int
    success_rate: float = math.nan  # NaN, which passes no threshold, if the task reports none
    best: float = math.inf
    longest: int = 0  # in steps
    rises: bool = False  # from episode to episode, with no learning

    @classmethod
    def of(cls, episodes: Sequence[State]) -> Self:
        """Return the score of these rows of `episodes.jsonl`."""
        returns = np.array([episode["return"] for episode in episodes])
        successes = [episode["success"] for episode in episodes]
        is_reported = any(success is not None for success in successes)
        return cls(
            mean=float(returns.mean()),
            std=float(returns.std()),
            episodes=len(returns),
            success_rate=sum(map(bool, successes)) / len(returns) if is_reported else math.nan,
            best=float(returns.max()),
            longest=max(episode["length"] for episode in episodes),
        )

    def beats(self, other: "Score", errors: float = STANDARD_ERRORS) -> bool:
        """Return whether this mean is higher by more than luck would explain."""
        # A few episodes may have missed a rare outcome, so they are given the wider spread.
        widest = max(self.std, other.std)
        own = self.std if self.episodes >= MANY_EPISODES else widest
        error = math.sqrt(own**2 / self.episodes + widest**2 / other.episodes)
        rounding = 1e-6 * abs(other.mean)
        # The mean of a few scattered returns is vague, so beating the best of them counts too.
        is_apart = min(self.episodes, other.episodes) >= MIN_EPISODES and (
            self.mean - errors * self.std > other.best + rounding
        )
        return is_apart or self.mean - other.mean > errors * error + rounding


def random_play(run: RunDirectory, trust_code: bool) -> Score | None:
    """Return the score of uniformly random legal actions, or None if it cannot be had quickly."""
    with suppress(Exception):  # the report does not need the environment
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
    by_start = sorted(episodes, key=lambda row: row["step"] - num_envs * row["length"])
    return Score.of(by_start[:count]) if len(episodes) >= 2 * count else None


def _play(envs: VectorEnv, rng: np.random.Generator) -> Score | None:
    """Score random actions, with equally many episodes from each environment, to avoid a bias."""
    waiting: dict[int, list[Episode]] = {}
    counted: list[State] = []
    envs.reset()
    deadline = time.monotonic() + MAX_SECONDS
    for step in range(MAX_STEPS):
        actions = envs.spaces.actions.sample(rng, envs.num_envs, envs.observations.get(MASK))
        for episode in envs.step(actions)[1]:
            waiting.setdefault(episode.env, []).append(episode)
        if len(waiting) == envs.num_envs:
            counted += [queue[0].row() for queue in waiting.values()]
            waiting = {env: queue[1:] for env, queue in waiting.items() if queue[1:]}
        wanted = MAX_EPISODES if step < USUAL_STEPS else MANY_EPISODES
        if len(counted) >= wanted or time.monotonic() > deadline:
            break
    if len(counted) < MIN_EPISODES:
        return None
    early, late = Score.of(counted[: len(counted) // 2]), Score.of(counted[len(counted) // 2 :])
    rises = early.episodes >= MIN_EPISODES and late.beats(early, PEAK_ERRORS)
    return Score.of(counted)._replace(rises=rises)


@dataclass
class Comparison:
    """A run's latest and best scores, and a baseline. Each is None if too few episodes ended.

    Attributes:
        latest: Of the last training episodes or the last evaluation, whichever tells more.
        peak: The best score that is clearly above both the baseline and `latest`.
        is_random: Whether the baseline is random play, and not the run's first episodes.
    """

    latest: Score | None = None
    peak: Score | None = None
    baseline: Score | None = None
    is_random: bool = False

    @classmethod
    def of(cls, run: History, config: Config, trust_code: bool, played: Played) -> Self:
        # In self-play one side's gain is another's loss, so only evaluations count.
        episodes = [] if config.agents.compete else read_rows(run.directory.episodes)
        num_envs = config.rollout.num_envs * resolved(config.parallel.workers)
        evaluations = _evaluations(run, config)
        recent = [score for step, score in evaluations if step >= RECENT * run.rows[-1]["step"]]
        if not (recent or len(episodes) >= MIN_EPISODES):
            return cls()
        is_unnamed = str(config.env.id).startswith(UNNAMED)  # two lambdas have one name
        if (task := run.name if is_unnamed else repr(config.env)) not in played:
            played[task] = random_play(run.directory, trust_code)
        baseline = random = played[task]
        if not (random or config.run.init_from or config.aids):  # those start above random play
            baseline = first_episodes(episodes, num_envs)

        # Until the longest episodes can have ended, only the quick successes are in the log.
        settled = config.scout.steps + num_envs * (baseline.longest if baseline else 0)
        early = sum(row["step"] < settled for row in episodes[: 4 * num_envs])
        windows = _windows(episodes[early:], num_envs)
        if not (finals := windows[-1:] + recent[-1:]):
            return cls()
        if baseline is None or baseline.rises:  # later episodes would flatter any agent
            return cls(finals[-1])
        # Prefer the evaluation, since a window lags behind the agent, unless it is inconclusive.
        latest = (
            finals[-1] if finals[-1].beats(baseline) or finals[0].beats(finals[-1]) else finals[0]
        )
        peaks = [
            score
            for score in windows + [score for _, score in evaluations]
            if score.beats(baseline, PEAK_ERRORS) and score.beats(latest, PEAK_ERRORS)
        ]
        return cls(latest, max(peaks, default=None), baseline, random is not None)

    @property
    def has_learned(self) -> bool:
        return bool(self.latest and self.baseline and self.latest.beats(self.baseline))

    @property
    def has_fallen_back(self) -> bool:
        """Whether over half of what it had gained is lost."""
        if not (self.latest and self.peak and self.baseline):
            return False
        return self.latest.mean < (self.peak.mean + self.baseline.mean) / 2


def _windows(episodes: list[State], num_envs: int) -> list[Score]:
    """Return the scores of successive windows, of at least two episodes for each environment."""
    size = max(min(WINDOW, len(episodes) // 4), 2 * num_envs, MIN_EPISODES)
    groups = [episodes[max(end - size, 0) : end] for end in range(len(episodes), 0, -size)]
    whole = [group for group in groups if len(group) == len(groups[0]) >= MIN_EPISODES]
    return [Score.of(group) for group in reversed(whole)]


def _evaluations(run: History, config: Config) -> list[tuple[int, Score]]:
    """Return the step and score of each evaluation that played whole episodes as training does."""
    is_greedy = config.eval.greedy and not config.agents.compete  # it has no other scores
    if config.eval.env or config.eval.env_kwargs or is_greedy:
        return []
    names = [f"eval/{name}" for name in ("return_mean", "return_std", "episodes", "success_rate")]
    return [
        (row["step"], Score(*(row[name] for name in names if name in row)))
        for row in run.rows
        if row.get("eval/episodes", 0) >= MIN_EPISODES and "eval/episodes_cut" not in row
    ]
