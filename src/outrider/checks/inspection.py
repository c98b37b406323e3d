"""Playing an environment briefly, to find what would go wrong in training."""

from collections.abc import Iterator

import numpy as np

from outrider.bonuses import WHICH_BONUS
from outrider.checks.copies import judge_copies
from outrider.checks.playing import Finding as Finding
from outrider.checks.playing import Play, play_randomly
from outrider.envs.finding import notices_of_id
from outrider.envs.task import Task
from outrider.spaces.notices import notices
from outrider.system.seeds import Seeds

LEVELS = ("problem", "warning", "ok")
MAX_STEPS = 5000
TIMEOUT = 10.0  # seconds, in place of the default of env.timeout
LARGE, SMALL = 1e3, 1e-4
RARE = 1e-3  # a share of steps


def inspect(task: Task, seeds: Seeds, num_envs: int, bonus: str) -> list[Finding]:
    """Problems stop training; warnings may spoil or slow it. `bonus` is the task's preset's."""
    play = play_randomly(task, seeds, MAX_STEPS)
    findings = list(play.faults.values())
    findings += [
        Finding("warning" if e.is_warning else "ok", e.text) for e in notices(task.spaces())
    ]
    findings += [Finding("ok", text) for text in notices_of_id(task)]
    if not play.was_refused:
        findings += _judge(task, play, bonus)
        findings += judge_copies(task, seeds, num_envs, play)
    return findings


def _judge(task: Task, play: Play, bonus: str) -> Iterator[Finding]:
    if (steps := len(play.rewards)) < 2:
        return
    if play.episodes:
        yield Finding("ok", f"{play.episodes} episodes ended in {steps:,} random steps.")
    elif not (task.limit or task.family.ends_itself):
        text = f"no episode ended in {steps:,} steps. If they never end, set --max-episode-steps."
        yield Finding("warning", text)

    for name, largest in play.largest.items():
        if largest > LARGE or 0 < largest < SMALL:
            text = f"{name} has an extreme scale: it reaches {largest:.3g}. Rescale it, or keep"
            yield Finding("warning", f"{text} --network.normalize-observations true.")
    if (largest := max(map(abs, play.rewards))) > LARGE or 0 < largest < SMALL:
        text = f"rewards have an extreme scale: they reach {largest:.3g}. Rescale them, or keep"
        yield Finding("warning", f"{text} --reward.scaling running.")

    yield _judge_rewards(play, bonus)
    where = f"{task.size:,} environments" if task.simulator else "one environment"
    yield Finding(
        "ok", f"{steps * (task.size or 1) / play.seconds:,.0f} steps a second in {where}."
    )


def _judge_rewards(play: Play, bonus: str) -> Finding:
    steps, paid = len(play.rewards), np.count_nonzero(play.rewards)
    advice = WHICH_BONUS if bonus == "none" else f"the preset already has --bonus {bonus}"
    if not paid:
        text = f"random play saw no reward in {steps:,} steps. A bonus is advised"
    elif paid < RARE * steps:
        text = f"random play saw reward on only {paid} of {steps:,} steps. A bonus may help"
    elif len(set(play.rewards)) == 1 and not (play.rewards[0] > 0 and play.episodes):
        text = f"every reward was {play.rewards[0]:g}. If the goal is rare, a bonus is advised"
    else:
        return Finding("ok", f"random play sees reward, on {paid:,} of {steps:,} steps.")
    return Finding("warning", f"{text}: {advice}.")
