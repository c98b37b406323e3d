"""Playing an environment briefly, to find what would go wrong in training."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from outrider.bonuses import WHICH_BONUS
from outrider.config.layers import Layer, merge
from outrider.envs.calibration import calibrated
from outrider.envs.finding import notices_of_id
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.experiment.request import Request
from outrider.experiment.resolve import resolve
from outrider.experiment.resources import refuse_too_large
from outrider.experiment.tasks import open_task
from outrider.spaces.notices import notices
from outrider.system.seeds import Purpose, Seeds
from outrider.tools.check.copies import judge_copies
from outrider.tools.check.playing import Finding as Finding
from outrider.tools.check.playing import Play, play_randomly

LEVELS = ("problem", "warning", "ok")
MAX_STEPS = 5000
TIMEOUT = 10.0  # seconds, in place of the default of env.timeout
LARGE, SMALL = 1e3, 1e-4
RARE = 1e-3  # a share of steps
FEW_LEVELS, USUAL = 4, 1 / 3  # a cost has steps if it has so few values, or its least is so common


def check_environment(request: Request) -> list[Finding]:
    """Return what would go wrong in training on the requested environment, the worst first."""
    for key in request.layers[-1].values:
        if not key.startswith(("env.", "run.seed", "rollout.num_envs")):
            raise UsageError(f"{key} has no effect on a check. Remove it.")
    layers = [Layer("the check", {"env.timeout": TIMEOUT}), *request.layers]
    try:
        task = calibrated(open_task(merge(layers), request.code, layers))
    except RunError as error:
        return [Finding("problem", str(error))]
    config = merge([Layer.from_preset(task.family.preset), *layers])
    seeds = Seeds(config.run.seed, Purpose.PROBE)
    spaces = Finding("ok", f"{task.spaces().describe()}, on {task.backend}.")
    with closing(task):
        findings = inspect(task, seeds, config.rollout.num_envs, config.bonus.name)
    try:
        refuse_too_large(resolve(config, task), task)
    except UsageError as error:  # no problem, since other settings may fit
        findings.append(Finding("warning", f"with the preset {task.family.preset}, {error}"))
    return sorted([*findings, spaces], key=lambda each: LEVELS.index(each.level))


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

    preset = merge([Layer.from_preset(task.family.preset)])
    for name, largest in play.largest.items():
        if largest > LARGE or 0 < largest < SMALL:
            remedy = _rescale(
                preset.network.normalize_observations, "network.normalize-observations true"
            )
            yield Finding(
                "warning", f"{name} has an extreme scale: it reaches {largest:.3g}. {remedy}"
            )
    if (largest := max(map(abs, play.rewards))) > LARGE or 0 < largest < SMALL:
        remedy = _rescale(preset.reward.scaling != "none", "reward.scaling running")
        yield Finding(
            "warning", f"rewards have an extreme scale: they reach {largest:.3g}. {remedy}"
        )

    yield _judge_rewards(task, play, bonus)
    where = f"{task.size:,} environments" if task.capabilities.is_vector else "one environment"
    yield Finding(
        "ok", f"{steps * (task.size or 1) / play.seconds:,.0f} steps a second in {where}."
    )


def _rescale(is_on: bool, setting: str) -> str:
    if is_on:
        return "Outrider rescales that by default, but others may not. Check that it is meant."
    return f"Rescale that, or set --{setting}."


def _judge_rewards(task: Task, play: Play, bonus: str) -> Finding:
    rewards = np.array(play.rewards)
    steps, paid = len(rewards), np.count_nonzero(rewards > 0)
    costs, counts = np.unique(rewards[rewards <= 0], return_counts=True)
    # A reward for staying alive teaches only if some episodes end before the limit.
    ends_early = play.episodes > (steps // task.limit if task.limit else 0)
    if not rewards.any():
        text = f"random play saw no reward in {steps:,} steps."
    elif not np.ptp(rewards) and not (paid and ends_early):
        text = f"every reward was {rewards[0]:g}."
    elif paid >= RARE * steps:
        return Finding("ok", f"random play sees reward, on {paid:,} of {steps:,} steps.")
    elif len(costs) > FEW_LEVELS and counts[-1] < USUAL * steps:
        text = f"random play sees a dense cost, from {costs[0]:.3g} to {costs[-1]:.3g} a step."
        return Finding("ok", f"{text} If it measures progress, no bonus is needed.")
    elif paid:
        text = f"random play saw reward on only {paid} of {steps:,} steps."
    else:
        text = f"random play saw only penalties, down to {costs[0]:g}, in {steps:,} steps."
    if bonus != "none":
        text += f" The goal may be hard to find, and the preset already has --bonus {bonus}."
    elif any(field.kind != "text" for field in task.spaces().fields):  # no bonus reads text
        text += f" If the goal is hard to find, try {WHICH_BONUS}."
    return Finding("warning", text)
