"""What looks wrong in a run, in plain words, with a setting to try."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from outrider.bonuses import WHICH_BONUS
from outrider.reports.history import History
from outrider.runs.scoreboard import WINDOW
from outrider.types import Array

MIN_UPDATES = 5
HIGH_KL = 0.1
COLLAPSED = 0.05  # of the first entropy of discrete actions, or of a Gaussian's first std
DEAD = 0.05  # of the bonus's early spread
NOTHING_EXPLAINED = 0.05
STANDARD_ERRORS = 4  # a smaller gain in return may be luck


class Diagnosis(NamedTuple):
    title: str
    evidence: str
    advice: str


def diagnose(run: History) -> Iterator[Diagnosis]:
    if run.summary.get("status") == "failed":
        yield Diagnosis("The run failed", str(run.summary.get("reason")), "Fix that, then resume.")
    if is_unrewarded := _is_unrewarded(run):
        has_bonus = run.settings.get("bonus.name", "none") != "none"
        yield Diagnosis(
            "No reward was ever seen",
            "Every step paid the same, so there is nothing to learn from.",
            "Train for longer, raise --bonus.weight, or try another --bonus."
            if has_bonus
            else f"Add an exploration bonus: {WHICH_BONUS}.",
        )
    if len(run.rows) < MIN_UPDATES:
        return
    if len(kls := run.column("train/kl")) and (kl := np.quantile(kls, 0.8)) > HIGH_KL:
        yield Diagnosis(
            "KL is too high",
            f"One update in five moves the policy by {kl:.2g} nats or more; 0.01 is usual.",
            "Lower --learning-rate or --epochs, or set --ppo.target-kl 0.02.",
        )
    # A task that is mastered leaves little entropy, novelty or variance, and that is no fault.
    if not _is_learning(run):
        yield from _of_stalled(run, is_unrewarded)


def _of_stalled(run: History, is_unrewarded: bool) -> Iterator[Diagnosis]:
    entropy, actions = run.column("train/entropy"), run.summary.get("actions", {})
    if len(entropy):
        numbers = actions.get("numbers")
        floor = entropy[0] + numbers * math.log(COLLAPSED) if numbers else entropy[0] * COLLAPSED
        if _late(entropy) < floor:
            yield Diagnosis(
                "Entropy collapsed",
                f"It fell from {entropy[0]:.2g} to {_late(entropy):.2g}, with no gain in return.",
                "Raise --ent-coef, or lower --learning-rate.",
            )
    spread = run.column("bonus/scaled_std")
    if len(spread) and _late(spread) <= DEAD * np.median(spread[:MIN_UPDATES]):
        yield Diagnosis(
            "The bonus died",
            f"Its spread is {_late(spread):.2g}, from {spread[0]:.2g}: nothing is new to it.",
            "Lower --bonus.share or --bonus.learning-rate, or use --bonus count or e3b.",
        )
    share = _late(run.column("train/explained_variance"))
    if share < NOTHING_EXPLAINED and not is_unrewarded:
        yield Diagnosis(
            "The critic explains nothing",
            f"It accounts for {max(share, 0):.0%} of the variance of returns.",
            "Try --reward.normalize-values true, or --memory gru if the state is partly hidden.",
        )


def _is_unrewarded(run: History) -> bool:
    """A reward that never varies still teaches, if it makes some episodes better than others."""
    is_flat = not run.column("reward/raw_std").any() and len({*run.column("reward/raw_max")}) == 1
    spread = run.column("episode/return_std")
    return is_flat and not spread.any() and bool(len(spread) or not run.column("reward/raw_max")[0])


def _is_learning(run: History) -> bool:
    returns, spread = run.column("episode/return_mean"), run.column("episode/return_std")
    if not len(returns):
        return False
    # From its lowest, since successes end first and flatter the start.
    worst = int(returns.argmin())
    is_succeeding = _late(run.column("episode/success_rate")) > 0.5
    episodes = np.clip([row["episode/total"] for row in run.rows[-len(returns) :]], 1, WINDOW)
    errors = spread / np.sqrt(episodes)
    gain, error = _late(returns) - returns[worst], math.hypot(errors[worst], errors[-1])
    return bool(is_succeeding or gain > STANDARD_ERRORS * error)


def _late(values: Array) -> float:
    """The median of the last quarter. NaN, which passes no threshold, if there are no values."""
    return float(np.median(values[-max(len(values) // 4, 1) :])) if len(values) else math.nan
