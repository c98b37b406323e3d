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
DEAD = 0.1  # of the bonus's widest early spread
RARE_STEPS, RARE_EPISODES = 0.02, 0.1  # a reward is rare if it comes in a smaller share of both
LONG_EPISODE = 1000  # stands for the length of episodes that never end
NOTHING_EXPLAINED = 0.05
STANDARD_ERRORS = 4  # a smaller gain in return may be luck


class Diagnosis(NamedTuple):
    title: str
    evidence: str
    advice: str


def diagnose(run: History, trust_code: bool = False) -> Iterator[Diagnosis]:
    if run.summary.get("status") == "failed":
        yield Diagnosis("The run failed", str(run.summary.get("reason")), "Fix that, then resume.")
    if run.settings["scout.steps"] and not len(run.column("scout/best_score")):
        evidence = "The search has come by no positive reward or success that could be repeated."
        yield Diagnosis("Scouting has found no path", evidence, "Raise --scout, or add a --bonus.")
    if is_unrewarded := _is_unrewarded(run):
        yield Diagnosis(
            "No reward was ever seen",
            "Every step paid the same, so there is nothing to learn from.",
            _to_explore(run, WHICH_BONUS),
        )
    evaluation = next((row for row in reversed(run.rows) if "eval/episodes" in row), {})
    if cut := evaluation.get("eval/episodes_cut"):
        yield Diagnosis(
            "Evaluation episodes were cut short",
            f"{cut} of the last {evaluation['eval/episodes']} had not ended, so their returns are"
            " partial.",
            "Raise --eval.max-episode-steps.",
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
    # Most of RND's fall comes within its first few updates, so their median is already low.
    if len(spread) and _late(spread) <= DEAD * (early := spread[:MIN_UPDATES].max()):
        others = [each for each in ("count", "e3b") if each != run.settings.get("bonus.name")]
        yield Diagnosis(
            "The bonus died",
            f"Its spread is {_late(spread):.2g}, from {early:.2g}: little is new to it.",
            f"Lower --bonus.share or --bonus.learning-rate, or use --bonus {' or '.join(others)}.",
        )
    if is_unrewarded:
        return
    paid, length = _share_paid(run), _late(run.column("episode/length_mean"))
    length = LONG_EPISODE if math.isnan(length) else length
    if 0 < paid < min(RARE_STEPS, RARE_EPISODES / length):  # so the critic has nothing to explain
        yield Diagnosis(
            "Reward is too rare to learn from",
            f"About one step in {1 / paid:,.0f} pays, and the return has not risen.",
            _to_explore(run, WHICH_BONUS),
        )
    elif (share := _late(run.column("train/explained_variance"))) < NOTHING_EXPLAINED:
        yield Diagnosis(
            "The critic explains nothing",
            f"It accounts for {max(share, 0):.0%} of the variance of returns.",
            "Try --reward.normalize-values true, or --memory gru if the state is partly hidden.",
        )


def _to_explore(run: History, bonuses: str) -> str:
    if run.settings.get("bonus.name", "none") == "none":
        return f"Add an exploration bonus: {bonuses}."
    return "Train for longer, raise --bonus.weight, or try another --bonus."


def _share_paid(run: History) -> float:
    """Of steps that get their update's top reward: exact for two values, an upper bound for more.

    This is Cantelli's inequality. An update in which every step pays the same counts as unpaid.
    """
    mean, std, top = (run.column(f"reward/raw_{name}") for name in ("mean", "std", "max"))
    varies = std > 1e-6 * np.abs(mean)  # by more than rounding
    shares = 1 / (1 + ((top - mean)[varies] / std[varies]) ** 2)
    return float(shares.sum() / max(len(std), 1))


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
    gain, rounding = _late(returns) - returns[worst], 1e-9 * abs(returns[worst])
    error = math.hypot(errors[worst], max(errors[-1], _late(errors)), rounding)
    return bool(is_succeeding or gain > STANDARD_ERRORS * error)


def _late(values: Array) -> float:
    """The median of the last quarter. NaN, which passes no threshold, if there are no values."""
    return float(np.median(values[-max(len(values) // 4, 1) :])) if len(values) else math.nan
