"""What looks wrong in a run, in plain words, with a setting to try."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.envs.episodes import excess_cost, mean_cost
from outrider.explore.bonuses import PREDICTING
from outrider.tools.report.baselines import Comparison, Played
from outrider.tools.report.history import History
from outrider.types import Array

MIN_UPDATES = 5
HIGH_KL = 0.1
COLLAPSED = 0.05  # of the first entropy of discrete actions, or of a Gaussian's first std
DEAD = 0.01  # of the bonus's std once its first fall is over
RARE_STEPS, RARE_EPISODES = 0.02, 0.1  # a reward is rare if it comes in a smaller share of both
RARE_SUCCESS = 0.05
LONG_EPISODE = 1000  # stands for the length of episodes that never end
NOTHING_EXPLAINED = 0.05
ROUNDING = 1e-6


class Diagnosis(NamedTuple):
    title: str
    evidence: str
    advice: str


def diagnose(
    run: History, trust_code: bool = False, played: Played | None = None
) -> Iterator[Diagnosis]:
    """Yield what looks wrong. There is always something, unless the agent beats its baseline.

    Calls that share `played` play each task at random only once.
    """
    config = merge([Layer.from_file(run.directory.config)])
    if run.summary.get("status") == "failed":
        yield Diagnosis("The run failed", str(run.summary.get("reason")), "Fix that, then resume.")
    if config.scout.steps and not len(run.column("scout/best_score")):
        yield Diagnosis(
            "Scouting has found no trajectory",
            "The search has reached no positive reward or success that could be repeated.",
            _either("raise --scout", config.bonus.name == "none" and "add a --bonus"),
        )
    evaluation = next((row for row in reversed(run.rows) if "eval/episodes" in row), {})
    if truncated := evaluation.get("eval/episodes_cut"):
        yield Diagnosis(
            "Evaluation episodes were truncated",
            f"{truncated} of the last {evaluation['eval/episodes']} had not ended, so their returns"
            " are partial.",
            "Raise --eval.max-episode-steps.",
        )
    if excess_cost(run.summary, config.env.cost_limit):
        yield Diagnosis(
            "The cost is over its limit",
            f"The latest episodes cost {mean_cost(run.summary):.4g} on average, and the limit is"
            f" {config.env.cost_limit:g}.",
            "Train for longer, and check that some policy can keep to the limit.",
        )
    comparison = Comparison.of(run, config, trust_code, {} if played is None else played)
    if _needs_no_learning(comparison):
        yield Diagnosis(
            "Random play already solves the task",
            "Every episode succeeds with the same return, with the agent's actions or random ones.",
            "There is nothing to learn, unless the reward should tell episodes apart.",
        )
        return
    if verdict := _verdict(run, config, comparison):
        yield verdict
    # A task that is mastered leaves little entropy, novelty or variance, and that is no fault.
    is_stalled = verdict and (comparison.baseline or not comparison.latest)
    if is_flat := is_stalled and _is_flat(run):
        reward = run.column("reward/raw_max")[0]
        yield Diagnosis(
            "The reward never varies" if reward > 0 else "No reward was ever seen",
            f"Every step's reward was {reward:.3g}, so there is nothing to learn from.",
            _to_explore(config),
        )
    if len(run.rows) < MIN_UPDATES:
        return
    if len(kls := run.column("train/kl")) and (kl := np.quantile(kls, 0.8)) > HIGH_KL:
        evidence = f"One update in five moves the policy by {kl:.2g} nats or more; 0.01 is usual."
        yield Diagnosis("KL is too high", evidence, _either(*_smaller_updates(config)))
    if is_stalled:
        yield from _diagnose_exploration(run, config)
    if is_stalled and not is_flat:
        yield from _diagnose_reward(run, config, has_score=comparison.latest is not None)


def _needs_no_learning(comparison: Comparison) -> bool:
    if not (
        comparison.is_random and (agent := comparison.latest) and (random := comparison.baseline)
    ):
        return False
    std = max(agent.std, random.std, abs(agent.mean - random.mean))
    return agent.success_rate == random.success_rate == 1 and std <= ROUNDING * abs(random.mean)


def _verdict(run: History, config: Config, comparison: Comparison) -> Diagnosis | None:
    """Return what is wrong with the score, or why it cannot be judged."""
    latest, baseline = comparison.latest, comparison.baseline
    if not (latest or run.column("episode/total").any()):
        advice = "Train for longer"
        if not config.env.max_episode_steps:
            advice += ", or set --max-episode-steps if episodes never end"
        evidence = "So there is no score to compare with random play."
        return Diagnosis("No training episode has ended", evidence, f"{advice}.")
    if not latest and config.agents.compete:
        evidence = "Only evaluations play against random play, and there is no recent one."
        return Diagnosis("Self-play cannot be judged", evidence, "Run `outrider eval`.")
    if not latest:
        evidence = "Too few episodes have ended to compare the agent with random play."
        return Diagnosis("The run is too short to judge", evidence, "Train for longer.")
    if not baseline:
        return Diagnosis(
            "The agent could not be compared with random play",
            "The environment could not be made here, too few random episodes ended in time, or"
            " their returns rise by themselves.",
            f"Judge whether {latest.mean:.4g} is a good return, or report where it can be made.",
        )
    name = "random play" if comparison.is_random else "its first episodes"
    scores = f"It scores {latest.mean:.4g} over {latest.episodes} episodes, against"
    scores += f" {baseline.mean:.4g} for {name}."
    if config.env.cost_limit is not None:  # the limit may well take the return down
        scores += " That baseline need not keep to the limit on cost."
    elif comparison.peak and comparison.has_fallen_back:
        evidence = f"{scores} It had reached {comparison.peak.mean:.4g}."
        return Diagnosis("The return fell back", evidence, _either(*_smaller_updates(config)))
    advice = "Train for longer, and check that the reward depends on what the agent sees and does."
    if not comparison.has_learned:
        claim = "is not clearly better" if latest.mean > baseline.mean else "does no better"
        return Diagnosis(f"The agent {claim} than {name}", scores, advice)
    if latest.success_rate < RARE_SUCCESS:
        evidence = f"{scores} But {latest.success_rate:.0%} of those episodes succeed."
        advice = "Train for longer, and check that success has a higher return than any failure."
        return Diagnosis("The agent rarely succeeds", evidence, advice)
    return None


def _diagnose_exploration(run: History, config: Config) -> Iterator[Diagnosis]:
    entropy, actions = run.column("train/entropy"), run.summary.get("actions", {})
    if len(entropy):
        dims = actions.get("numbers")  # of continuous actions
        floor = entropy[0] + dims * math.log(COLLAPSED) if dims else entropy[0] * COLLAPSED
        if _late(entropy) < floor:
            yield Diagnosis(
                "Entropy collapsed",
                f"It fell from {entropy[0]:.2g} to {_late(entropy):.2g}, so little else is tried.",
                "Raise --ent-coef, or lower --learning-rate.",
            )
    rows = (row for row in run.rows if row.get("bonus/weight") != 0)  # not once it has been ended
    std = np.array([row["bonus/scaled_std"] for row in rows if "bonus/scaled_std" in row])
    if len(std) < 4 * MIN_UPDATES or config.bonus.fade_above is not None:
        return
    # A new predictor's error falls tenfold or more in its first updates, however much is unseen.
    first, following = std[:MIN_UPDATES], std[MIN_UPDATES : 2 * MIN_UPDATES]
    early = max(float(np.median(following)), DEAD * first.max())
    if (late := _late(std, quantile=0.9)) <= DEAD * early:
        others = " or ".join(name for name in ("tiling", "count") if name != config.bonus.name)
        yield Diagnosis(
            "The bonus died",
            f"Its std fell from {std.max():.2g} to {late:.2g}: it no longer tells steps apart.",
            _either(
                config.bonus.name in PREDICTING and "lower --bonus.share or --bonus.learning-rate",
                f"use --bonus {others}",
            ),
        )


def _diagnose_reward(run: History, config: Config, has_score: bool) -> Iterator[Diagnosis]:
    rewarded, length = _share_rewarded(run), _late(run.column("episode/length_mean"))
    length = LONG_EPISODE if math.isnan(length) else length
    if (
        0 < rewarded < min(RARE_STEPS, RARE_EPISODES / length)
    ):  # so the critic has nothing to explain
        evidence = f"About one step in {1 / rewarded:,.0f} has a higher reward than the rest."
        yield Diagnosis("Reward is too rare to learn from", evidence, _to_explore(config))
    elif has_score and (share := _late(run.column("train/explained_variance"))) < NOTHING_EXPLAINED:
        has_memory = config.network.memory != "none"
        yield Diagnosis(
            "The critic explains nothing",
            f"It accounts for {max(share, 0):.0%} of the variance of returns, as it would if they"
            " were luck.",
            _either(
                not config.reward.normalize_values and "set --reward.normalize-values true",
                not has_memory and "use --memory gru if the state is partly hidden",
                "put more of what decides the reward into the observation",
            ),
        )


def _either(*remedies: str | bool) -> str:
    """Return one sentence of the remedies that apply."""
    text = ", or ".join(remedy for remedy in remedies if isinstance(remedy, str))
    return f"{text[0].upper()}{text[1:]}."


def _smaller_updates(config: Config) -> list[str | bool]:
    is_ppo, ppo = config.algo == "ppo", config.ppo
    return [
        "lower --ppo.desired-kl" if is_ppo and ppo.follows_kl() else "lower --learning-rate",
        is_ppo and ppo.epochs > 1 and "lower --epochs",
        is_ppo and ppo.target_kl is None and "set --ppo.target-kl 0.02",
    ]


def _to_explore(config: Config) -> str:
    if config.bonus.name == "none":
        return "Add an exploration bonus: --bonus tiling."
    return "Train for longer, raise --bonus.weight, or try another --bonus."


def _share_rewarded(run: History) -> float:
    """Return the share of steps that get their update's top reward, by Cantelli's inequality.

    It is exact for two values, and an upper bound for more. An update whose rewards are all equal
    counts as unrewarded, unless the top reward is ever the usual one: then the rest are penalties.
    """
    mean, std, top = (run.column(f"reward/raw_{name}") for name in ("mean", "std", "max"))
    varies = std > ROUNDING * np.abs(mean)
    shares = 1 / (1 + ((top - mean)[varies] / std[varies]) ** 2)
    return 1.0 if (shares > 0.5).any() else float(shares.sum() / max(len(std), 1))


def _is_flat(run: History) -> bool:
    """Return whether all rewards were equal, and that made no episode better than another."""
    top, std = run.column("reward/raw_max"), run.column("episode/return_std")
    if len({*top}) != 1 or (run.column("reward/raw_std") > ROUNDING * abs(top[0])).any():
        return False
    return not top[0] or bool(len(std) and std.max() <= ROUNDING * abs(top[0]))


def _late(values: Array, quantile: float = 0.5) -> float:
    """Return a quantile of the last quarter. NaN, which passes no threshold, if there is none."""
    last = values[-max(len(values) // 4, 1) :]
    return float(np.quantile(last, quantile)) if len(values) else math.nan
