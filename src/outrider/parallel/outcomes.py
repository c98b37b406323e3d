"""Joining the outcomes of several workers' updates into one."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from outrider.envs.episodes import Episode
from outrider.trainer import Outcome
from outrider.types import Metrics


def join_outcomes(outcomes: Sequence[tuple[int, Outcome]], num_envs: int) -> Outcome:
    """Join (worker, outcome) pairs: average the metrics, and renumber the environments."""
    values: dict[str, list[float]] = {}
    episodes: list[Episode] = []
    for worker, (_, metrics, finished) in outcomes:
        for key, value in metrics.items():
            values.setdefault(key, []).append(value)
        episodes += [replace(episode, env=worker * num_envs + episode.env) for episode in finished]
    joined: Metrics = {
        key: max(column) if key.endswith("_max") or min(column) == max(column) else fmean(column)
        for key, column in values.items()
    }
    steps = sum(outcome.steps for _, outcome in outcomes)
    return Outcome(steps, joined, sorted(episodes, key=lambda episode: episode.step))
