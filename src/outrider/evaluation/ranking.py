"""Which evaluation is the better one: by less cost over the limit, and then by `eval.metric`."""

import math
import re

from outrider.envs.episodes import excess_cost
from outrider.errors import UsageError, suggest
from outrider.types import Metrics

LEAST = "min:"  # before a key of which less is better


def rank(scores: Metrics, metric: str, cost_limit: float | None) -> tuple[float, float]:
    """Return a sort key that is larger for better scores. A missing metric counts as the worst."""
    value, sign = _value(metric, scores), -1 if metric.startswith(LEAST) else 1
    return -excess_cost(scores, cost_limit), -math.inf if value is None else sign * value


def better(best: Metrics, row: Metrics, metric: str, cost_limit: float | None) -> Metrics:
    """Return the evaluation in a row of logged numbers, with its step, if it beats `best`."""
    key = metric.removeprefix(LEAST)
    new = {name.removeprefix("eval/"): row[name] for name in row if name.startswith("eval/")}
    new = {"step": row["step"], **new} | ({key: row[key]} if key in row else {})
    if _value(metric, best) is not None:
        is_better = rank(new, metric, cost_limit) > rank(best, metric, cost_limit)
        return new if is_better and _value(metric, new) is not None else best
    if _value(metric, new) is None:
        hint = suggest(key, [*new, *row]) or " Report it in the info of every episode."
        if f"{key}_sum_mean" in new:
            hint = f" Give {key}_sum for its sum over an episode, or {key}_last for its last value."
        raise UsageError(f"eval.metric is {key!r}, which the evaluation does not log.{hint}")
    return new


def _value(metric: str, scores: Metrics) -> float | None:
    key = metric.removeprefix(LEAST)
    # What every episode reports on its last step alone is logged without _last or _sum.
    names = key, f"{key}_mean", re.sub("_(last|sum)(_mean)?$", "_mean", key)
    return next((scores[name] for name in names if name in scores), None)
