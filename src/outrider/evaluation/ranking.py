"""Which of a run's evaluations is the best, by `eval.metric`. Less excess cost comes first."""

import re

from outrider.envs.episodes import excess_cost
from outrider.errors import UsageError, suggest
from outrider.types import Metrics

LEAST = "min:"  # before a key of which less is better


def better(best: Metrics, row: Metrics, metric: str, cost_limit: float | None) -> Metrics:
    """Return the evaluation in a row of logged numbers, with its step, if it beats `best`."""
    key, sign = metric.removeprefix(LEAST), -1 if metric.startswith(LEAST) else 1
    new = {name.removeprefix("eval/"): row[name] for name in row if name.startswith("eval/")}
    new = {"step": row["step"], **new} | ({key: row[key]} if key in row else {})
    if (value := _value(key, new)) is None:
        hint = suggest(key, [*new, *row]) or " Report it in the info of every episode."
        if f"{key}_sum_mean" in new:
            hint = f" Give {key}_sum for its sum over an episode, or {key}_last for its last value."
        raise UsageError(f"eval.metric is {key!r}, which the evaluation does not log.{hint}")
    if (was := _value(key, best)) is None:
        return new
    ranks = [(-excess_cost(s, cost_limit), sign * v) for s, v in ((new, value), (best, was))]
    return new if ranks[0] > ranks[1] else best


def _value(key: str, scores: Metrics) -> float | None:
    # What every episode reports on its last step alone is logged without _last or _sum.
    names = key, f"{key}_mean", re.sub("_(last|sum)(_mean)?$", "_mean", key)
    return next((scores[name] for name in names if name in scores), None)
