"""`outrider check`: play an environment briefly, to find what would go wrong in training."""

import itertools
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from outrider.config.layers import Layer, merge
from outrider.envs.calibration import calibrated
from outrider.envs.finding import notices_of_id
from outrider.envs.guard import EnvGuard
from outrider.envs.making import OLD_API
from outrider.envs.normalizers import refuse_normalizers
from outrider.envs.opening import open_envs
from outrider.envs.probing import SEED_IT, obstacle_to_replay, probe
from outrider.envs.reading import UNREAD, excess_of, read_observation, read_step
from outrider.envs.sides import describe_sides, survey
from outrider.envs.task import Task
from outrider.envs.vector import NO_LEGAL_ACTION
from outrider.envs.vector_refusals import refuse_vector
from outrider.envs.vectors import prepare_vector
from outrider.errors import RunError, UsageError
from outrider.experiment.machine import Machine
from outrider.experiment.request import Request
from outrider.experiment.resolve import resolve
from outrider.experiment.resources import refuse_too_large
from outrider.experiment.tasks import open_task
from outrider.spaces.fields import MASK
from outrider.spaces.notices import notices
from outrider.spaces.reading import as_array, part_of
from outrider.spaces.spaces import Spaces
from outrider.system.generators import positions
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Arrays

MAX_STEPS, MAX_SECONDS = 5000, 4.0  # of random play
REPEATED_STEPS = 100  # played twice, to see whether a seed repeats
COMPILED_ENVS = 256  # they cost little, and more of them meet more of the rare states
LEVELS = ("problem", "warning", "ok")
TIMEOUT = 10.0  # seconds, in place of the default of env.timeout
LARGE, SMALL = 1e3, 1e-4
RARE = 1e-3  # reward is sparse if it comes in a smaller share of steps
# A cost is dense if it has more values than this, and the smallest is rarer than this share.
FEW_LEVELS, USUAL = 4, 1 / 3

Steps: TypeAlias = Generator[tuple[Arrays, float, bool], None, None]  # observation, reward, done


class Finding(NamedTuple):
    """One thing that `check` saw.

    Attributes:
        level: A "problem" stops training, a "warning" may spoil it, and the rest are "ok".
        text: What it saw, with any remedy.
    """

    level: Literal["problem", "warning", "ok"]
    text: str


@dataclass
class Play:
    """What random play saw. Of each kind of fault, the first is kept."""

    rewards: list[float] = field(default_factory=list)
    observations: list[Arrays] = field(default_factory=list)  # the first few
    largest: dict[str, float] = field(default_factory=dict)
    generators: set[str] = field(default_factory=set)  # the global ones that it drew from
    episodes: int = 0
    seconds: float = 0.0
    faults: dict[str, Finding] = field(default_factory=dict)

    def note(self, kind: str, level: Literal["problem", "warning", "ok"], text: str | None) -> None:
        if text:
            self.faults.setdefault(kind, Finding(level, text))


def check_environment(request: Request) -> list[Finding]:
    """Return what would go wrong in training on the requested environment, the worst first."""
    for key in request.layers[-1].values:
        if not key.startswith(("env.", "run.seed", "rollout.num_envs")):
            raise UsageError(f"{key} has no effect on a check. Remove it.")
    layers = [Layer("the check", {"env.timeout": TIMEOUT}), *request.layers]
    try:
        task = open_task(merge(layers), request.code, layers)
        task = calibrated(task, lambda *_: None, lambda _: None)  # its own play reports errors
    except RunError as error:
        return [Finding("problem", str(error))]
    config = merge([Layer.from_preset(task.family.preset), *layers])
    seeds = Seeds(config.run.seed, Purpose.PROBE)
    with closing(task):
        play, spaces = _play_randomly(task, seeds, MAX_STEPS), task.spaces()
        findings = list(play.faults.values())
        for notice in notices(spaces):
            findings.append(Finding("warning" if notice.is_warning else "ok", notice.text))
        findings += [Finding("ok", text) for text in notices_of_id(task)]
        if "refusal" not in play.faults:
            findings += _judge(task, play, config.bonus.name)
            findings += _judge_instances(task, seeds, config.rollout.num_envs, play)
    try:
        machine = Machine.here()
        refuse_too_large(resolve(config, task, machine), task, machine)
    except UsageError as error:  # no problem, since other settings may fit
        findings.append(Finding("warning", f"with the preset {task.family.preset}, {error}"))
    findings.append(Finding("ok", f"{spaces.describe()}, on {task.backend}."))
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))


def _judge(task: Task, play: Play, bonus: str) -> Iterator[Finding]:
    """Yield findings about the episodes' ends, the scales, the rewards and the speed."""
    if (steps := len(play.rewards)) < 2:
        return
    if play.episodes:
        yield Finding("ok", f"{play.episodes} episodes ended in {steps:,} random steps.")
    elif not (task.limit or task.family.ends_itself):
        text = f"no episode ended in {steps:,} steps. If they never end, set --max-episode-steps."
        yield Finding("warning", text)

    preset = merge([Layer.from_preset(task.family.preset)])
    for name, largest in play.largest.items():
        is_rescaled = preset.network.normalize_observations
        text = f"{name} has an extreme scale: it reaches"
        yield from _judge_scale(text, largest, is_rescaled, "network.normalize-observations true")
    largest, is_rescaled = max(map(abs, play.rewards)), preset.reward.scaling != "none"
    text = "rewards have an extreme scale: they reach"
    yield from _judge_scale(text, largest, is_rescaled, "reward.scaling running")
    sides = survey(task).sides if task.agents else (0,)
    if task.agents:
        yield Finding("ok", describe_sides(task.agents.names, sides))
    if not any(sides):  # the rewards of rivals cancel
        yield _judge_rewards(task, play, bonus)
    where = f"{count:,} environments" if (count := _count(task)) > 1 else "one environment"
    speed = steps * count / play.seconds
    yield Finding("ok", f"{speed:,.0f} steps a second in {where}.")


def _judge_scale(text: str, largest: float, is_rescaled: bool, setting: str) -> Iterator[Finding]:
    remedy = f"Rescale that, or set --{setting}."
    if is_rescaled:
        remedy = "Outrider rescales that by default, but others may not. Check that it is meant."
    if largest > LARGE or 0 < largest < SMALL:
        yield Finding("warning", f"{text} {largest:.3g}. {remedy}")


def _judge_rewards(task: Task, play: Play, bonus: str) -> Finding:
    rewards = np.array(play.rewards)
    steps, rewarded = len(rewards), np.count_nonzero(rewards > 0)
    costs, counts = np.unique(rewards[rewards <= 0], return_counts=True)
    # A reward for staying alive teaches only if some episodes end before the limit.
    ends_early = play.episodes > (steps // task.limit if task.limit else 0)
    if not rewards.any():
        text = f"random play saw no reward in {steps:,} steps."
    elif not np.ptp(rewards) and not (rewarded and ends_early):
        text = f"every reward was {rewards[0]:g}."
    elif rewarded >= RARE * steps:
        return Finding("ok", f"random play sees reward, on {rewarded:,} of {steps:,} steps.")
    elif len(costs) > FEW_LEVELS and counts[-1] < USUAL * steps:
        text = f"random play sees a dense cost, from {costs[0]:.3g} to {costs[-1]:.3g} a step."
        return Finding("ok", f"{text} If it measures progress, no bonus is needed.")
    elif rewarded:
        text = f"random play saw reward on only {rewarded} of {steps:,} steps."
    else:
        text = f"random play saw only penalties, down to {costs[0]:g}, in {steps:,} steps."
    if any(field.kind != "text" for field in task.spaces().fields):  # no bonus reads text
        advice = "try --bonus auto" if bonus == "none" else f"training uses --bonus {bonus}"
        advice = "try --bonus rnd" if task.agents else advice  # auto adds none to a game
        text += f" In case the goal is hard to find, {advice}."
    return Finding("warning", text)


def _judge_instances(task: Task, seeds: Seeds, num_envs: int, play: Play) -> Iterator[Finding]:
    """Yield whether the environment repeats from a seed, and can have several instances."""
    if play.generators:
        yield Finding(
            "warning",
            f"it draws from the global generators ({', '.join(sorted(play.generators))}). Outrider"
            " seeds them for each environment, but others may not. Draw from self.np_random.",
        )
    began = time.monotonic()
    if not (repeats := _is_same(play, _play_randomly(task, seeds, REPEATED_STEPS))):
        text = "the seed is ignored, or instances share state, so runs will not repeat exactly."
        yield Finding("warning", f"{text} {SEED_IT}")
    if task.capabilities.is_vector:
        try:
            refuse_vector(task)
        except UsageError as error:
            yield Finding("problem", str(error))
        if repeats:
            yield Finding("ok", "the same seed and actions give the same episodes.")
        return
    is_quick = (time.monotonic() - began) * num_envs < MAX_SECONDS
    num_envs = task.size or num_envs
    try:
        refuse_normalizers(task)
        task, warnings = probe(task, num_envs)
        yield from (Finding("warning", text) for text in warnings if repeats or SEED_IT not in text)
        if repeats and task.repeats:
            yield _judge_replay(task, len(play.rewards))
        if task.sharing == "independent" and num_envs > 1:
            if is_quick:  # otherwise the probe's two environments are all that is tried
                open_envs(task, num_envs, seeds).close()
            yield Finding("ok", f"{num_envs if is_quick else 2} environments can run side by side.")
    except (UsageError, RunError) as error:
        yield Finding("problem", str(error))


def _is_same(first: Play, second: Play) -> bool:
    pairs = zip(first.observations, second.observations, strict=False)
    same = all(np.array_equal(one[name], other[name]) for one, other in pairs for name in one)
    return same and all(a == b for a, b in zip(first.rewards, second.rewards, strict=False))


def _judge_replay(task: Task, steps: int) -> Finding:
    if task.is_users and (cause := obstacle_to_replay(task, steps // 2)):
        text = "A resume will restart its episodes. Keep what outlives an episode as plain data."
        return Finding("warning", f"{cause}. {text}")
    return Finding("ok", "the same seed and actions give the same episode.")


def _play_randomly(task: Task, seeds: Seeds, steps: int) -> Play:
    """Play up to `steps` random actions. It stops, with a problem, exactly where training would."""
    play, start, spaces = Play(), time.perf_counter(), task.spaces()
    has_env_object = task.capabilities.has_env_objects and task.sharing != "isolated"
    player = _play_env if has_env_object and not task.agents else _play_backend
    float_fields = [part.name for part in spaces.fields if part.dtype == np.float32]
    try:
        with closing(player(task, spaces, seeds, play)) as played:
            for arrays, reward, done in played:
                if not play.rewards:
                    start = time.perf_counter()  # making the environment is not stepping it
                play.rewards.append(reward)
                play.episodes += done
                if len(play.observations) < REPEATED_STEPS:
                    play.observations.append(arrays)
                for name in float_fields:
                    largest = float(np.abs(arrays[name]).max(initial=0))
                    play.largest[name] = max(play.largest.get(name, 0), largest)
                play.seconds = time.perf_counter() - start
                if len(play.rewards) >= steps or play.seconds > MAX_SECONDS:
                    break
    except (UsageError, RunError) as error:
        if str(error) == OLD_API:
            raise
        play.note("refusal", "problem", str(error))
    return play


def _play_backend(task: Task, spaces: Spaces, seeds: Seeds, play: Play) -> Steps:
    """Play through a back end. Every environment is checked, and the first one is counted."""
    rng, count = seeds.generator(), _count(task)
    prepare_vector(task, warn=partial(play.note, "final", "warning"))
    with closing(open_envs(task, count, seeds)) as envs:
        envs.reset()
        while True:
            step, _ = envs.step(spaces.actions.sample(rng, count, envs.observations.get(MASK)))
            first = {name: rows[:1].copy() for name, rows in step.observations.items()}
            if task.backend == "compiled" or task.agents:
                _judge_observation(spaces, first, play)
            yield first, float(step.rewards[0]), bool(step.done[0])


def _count(task: Task) -> int:
    return COMPILED_ENVS if task.backend == "compiled" else task.size or 1


def _play_env(task: Task, spaces: Spaces, seeds: Seeds, play: Play) -> Steps:
    """Play the environment itself, since a back end hides faults that only deserve a warning."""
    rng = seeds.generator()
    with closing(EnvGuard(task, [seeds.integer(0)])) as guard, guard.private_generators():
        (env,) = guard.envs

        def watched(call: Callable[[], Any]) -> Any:
            if not task.is_users or len(play.rewards) > REPEATED_STEPS:
                return call()
            before, outcome = positions(), call()
            play.generators.update(name for name, _ in positions().items() - before.items())
            return outcome

        for seed in map(seeds.integer, itertools.count()):
            reset, done = partial(env.reset, seed=seed), False
            observation, info = guard.run(0, partial(watched, reset), seed)
            with warnings.catch_warnings(action="ignore"):  # it becomes a finding instead
                arrays = read_observation(spaces, env, observation, info)
            while not done:
                _judge_observation(spaces, arrays, play)
                play.note("keys", "warning", spaces.undeclared(observation))
                if spaces.masked and len(spaces.actions.stuck(arrays[MASK])):
                    raise UsageError(NO_LEGAL_ACTION.format(""))
                row = spaces.actions.sample(rng, 1, arrays.get(MASK))
                step = partial(env.step, spaces.actions.decode_each(row)[0])
                before = _bytes(spaces, observation)
                outcome = guard.run(0, partial(watched, step))
                following, reward, terminated, done, info = read_step(spaces, env, outcome)
                if not done and _bytes(spaces, observation) != before:
                    text = "step reuses its observation buffer. Outrider copies it, but others"
                    play.note("buffer", "warning", f"{text} may not. Return a copy.")
                if not np.isfinite(reward):
                    raise RunError(f"non-finite reward: {reward}. Look for a division by zero.")
                yield arrays, reward, done
                observation, arrays = outcome[0], following
            play.note("info", "warning", excess_of(info))
            if not terminated:
                _judge_observation(spaces, arrays, play)
            elif arrays[UNREAD].any() or spaces.is_valid(arrays, within_bounds=True) is not None:
                text = "a terminated state has no valid observation. None is needed, and any bonus"
                play.note("terminal", "ok", f"{text} is 0 there.")


def _judge_observation(spaces: Spaces, arrays: Arrays, play: Play) -> None:
    for part in spaces.frames:
        values = arrays[part.name]
        if part.is_invalid(values) is not None:
            hint = "" if part.kind == "category" else " Look for a division by zero in step."
            raise UsageError(part.complaint(values[0]) + hint)
        if "outside" not in play.faults and part.name in spaces.bounds:
            low, high = spaces.bounds[part.name]
            for i in np.flatnonzero((values < low) | (values > high))[:1]:
                text = (
                    f"{part.title} is outside its space: it holds {values.flat[i]:g}, where the"
                    f" bounds are {low.flat[i]:g} to {high.flat[i]:g}. It is read as it is."
                )
                play.note("outside", "warning", f"{text} Correct the bounds.")


def _bytes(spaces: Spaces, observation: Any) -> list[bytes]:
    numeric = (part for part in spaces.frames if part.kind != "text")
    return [as_array(part, part_of(observation, part)).tobytes() for part in numeric]
