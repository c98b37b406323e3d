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
        episodes += [replace(each, env=worker * num_envs + each.env) for each in finished]
    joined: Metrics = {
        key: max(each) if key.endswith("_max") or min(each) == max(each) else fmean(each)
        for key, each in values.items()
    }
    steps = sum(outcome.steps for _, outcome in outcomes)
    return Outcome(steps, joined, sorted(episodes, key=lambda episode: episode.step))
