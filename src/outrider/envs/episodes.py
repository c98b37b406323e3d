"""Finished episodes, and what is reported about a set of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from outrider.types import Metrics

SUM = "_sum"  # after a key of `info`, it names the key's sum over an episode
COST = "cost"  # the key of `info` that `env.cost_limit` bounds
MAP_SIDE = 64  # cells beyond this are counted at the edge


@dataclass(frozen=True)
class Episode:
    """One whole episode, with the task's raw score."""

    env: int  # the index of the environment that played it
    step: int  # the run's, when it ended
    score: float
    length: int
    success: bool | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    cells: list[int] = field(default_factory=list)  # those it visited, as x·MAP_SIDE + y

    @property
    def cost(self) -> float | None:
        return self.extras.get(COST + SUM, self.extras.get(COST))

    def row(self) -> dict[str, Any]:
        own = {"step": self.step, "return": self.score, "length": self.length}
        extras = {f"info_{k}" if k in own else k: value for k, value in self.extras.items()}
        return {**own, "success": self.success, **extras}


def return_key(agent: object) -> str:
    """Return the extra of a game's episode that has this agent's return."""
    return f"return_{agent}"


def summed_keys(episodes: Sequence[Episode]) -> set[str]:
    """Return the keys of `info` that have a sum, or that only some of the episodes report."""
    numbers = (k for e in episodes for k, v in e.extras.items() if isinstance(v, int | float))
    counts = Counter(numbers).items()
    return {key.removesuffix(SUM) for key, n in counts if key.endswith(SUM) or n < len(episodes)}


def summarize(episodes: Sequence[Episode], summed: Iterable[str] = ()) -> Metrics:
    """Return the means of the score, length, success and every numeric extra.

    A key in `summed_keys` or in `summed` gives KEY_last_mean and KEY_sum_mean, and any other
    gives KEY_mean. With no episodes, the result is empty.
    """
    if not episodes:
        return {}
    summed = summed_keys(episodes).union(summed)
    extras: dict[str, list[float]] = {}
    for episode in episodes:
        numbers = {k: v for k, v in episode.extras.items() if isinstance(v, int | float)}
        for key, value in numbers.items():
            if key in summed or not key.endswith(SUM):
                extras.setdefault(f"{key}_last" if key in summed else key, []).append(value)
        for key in sorted(summed):  # one that came on no earlier step sums to its last value, or 0
            extras.setdefault(key + SUM, []).append(numbers.get(key + SUM, numbers.get(key, 0)))
    summary = {f"{key}_mean": float(np.mean(values)) for key, values in extras.items()}
    scores = np.array([episode.score for episode in episodes])
    summary |= {
        "return_mean": float(scores.mean()),
        "return_std": float(scores.std()),
        "length_mean": float(np.mean([episode.length for episode in episodes])),
    }
    if any(episode.success is not None for episode in episodes):
        summary["success_rate"] = float(np.mean([bool(episode.success) for episode in episodes]))
    return summary


def mean_cost(scores: Metrics) -> float | None:
    """Return the mean cost of an episode, from what `summarize` gave."""
    return scores.get(f"{COST}{SUM}_mean", scores.get(f"{COST}_mean"))


def excess_cost(scores: Metrics, limit: float | None) -> float:
    """Return how far that is over a limit, or 0."""
    return 0 if limit is None else max((mean_cost(scores) or 0) - limit, 0)


def unlocked(episodes: Sequence[Episode]) -> Counter[str]:
    """Return how many of the episodes unlocked each achievement."""
    counts: Counter[str] = Counter()
    for episode in episodes:
        if isinstance(table := episode.extras.get("achievements"), dict):
            counts.update({name: int(times > 0) for name, times in table.items()})
    return counts


def achievement_scores(counts: Counter[str], episodes: int) -> Metrics:
    """Return each achievement's rate, and Crafter's score exp(mean(ln(1 + percentage))) - 1."""
    if not counts:
        return {}
    rates = {f"achievement_{name}": count / episodes for name, count in counts.items()}
    return {"score": float(np.expm1(np.log1p(100 * np.array([*rates.values()])).mean())), **rates}
