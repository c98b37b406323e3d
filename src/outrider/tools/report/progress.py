"""How far a run has come: its latest and its best score, beside a baseline."""

from dataclasses import dataclass
from typing import Self, TypeAlias

from outrider.config.schema import Config
from outrider.runs.logs import read_rows
from outrider.runs.scoreboard import WINDOW
from outrider.settings.values import resolved
from outrider.system.references import UNNAMED
from outrider.tools.report.baselines import MIN_EPISODES, Score, first_episodes, random_play
from outrider.tools.report.history import History
from outrider.types import State

Played: TypeAlias = dict[str, Score | None]  # the score of random play, by task
RECENT = 0.95  # an evaluation stands for the agent if it came after this share of the steps so far
PEAK_ERRORS = 5  # the best of many scores is also the luckiest


@dataclass
class Progress:
    """Each score is None if too few episodes have ended to give it.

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
        episodes = read_rows(run.directory.episodes)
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
        early = sum(each["step"] < settled for each in episodes[: 4 * num_envs])
        windows = _windows(episodes[early:], num_envs)
        if not (finals := windows[-1:] + recent[-1:]):
            return cls()
        if baseline is None:
            return cls(finals[-1])
        # A window lags behind the agent, and an evaluation has few episodes.
        latest = (
            finals[-1] if finals[-1].beats(baseline) or finals[0].beats(finals[-1]) else finals[0]
        )
        peaks = [
            each
            for each in windows + [score for _, score in evaluations]
            if each.beats(baseline, PEAK_ERRORS) and each.beats(latest, PEAK_ERRORS)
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
    """Return the scores of successive episodes, in groups that span every environment's twice."""
    size = max(min(WINDOW, len(episodes) // 4), 2 * num_envs, MIN_EPISODES)
    groups = [episodes[max(end - size, 0) : end] for end in range(len(episodes), 0, -size)]
    whole = [each for each in groups if len(each) == len(groups[0]) >= MIN_EPISODES]
    return [Score.of(each) for each in reversed(whole)]


def _evaluations(run: History, config: Config) -> list[tuple[int, Score]]:
    """Return the step and score of each evaluation that played whole episodes as training does."""
    if config.eval.env or config.eval.env_kwargs or config.eval.greedy:
        return []
    names = [f"eval/{name}" for name in ("return_mean", "return_std", "episodes", "success_rate")]
    return [
        (row["step"], Score(*(row[name] for name in names if name in row)))
        for row in run.rows
        if row.get("eval/episodes", 0) >= MIN_EPISODES and "eval/episodes_cut" not in row
    ]
