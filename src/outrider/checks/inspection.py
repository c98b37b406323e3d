"""Playing an environment briefly, to find what would go wrong in training."""

import copy
import itertools
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces as gym_spaces

from outrider.bonuses import WHICH_BONUS
from outrider.envs.families.base import Env
from outrider.envs.making import OLD_API, mask_of
from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.spaces.trees import dig, leaves, name_of
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays

MAX_STEPS, MAX_SECONDS = 5000, 8.0
REPEATED_STEPS = 100
LARGE, SMALL = 1e3, 1e-4
RARE = 1e-3  # a share of steps


class Finding(NamedTuple):
    level: Literal["problem", "warning", "ok"]
    text: str


@dataclass
class _Play:
    """What random play met. Of each kind of fault, the first is kept."""

    rewards: list[float] = field(default_factory=list)
    observations: list[Arrays] = field(default_factory=list)  # the first few
    largest: dict[str, float] = field(default_factory=dict)
    episodes: int = 0
    seconds: float = 0.0
    faults: dict[str, Finding] = field(default_factory=dict)

    def note(self, kind: str, level: Literal["problem", "warning"], text: str) -> None:
        self.faults.setdefault(kind, Finding(level, text))


def inspect(task: Task, seeds: Seeds, bonus: str = "none") -> list[Finding]:
    """Problems stop or spoil training; warnings may slow it. `bonus` is the task's preset's."""
    play = _play(task, seeds, MAX_STEPS)
    findings = [*play.faults.values(), *_judge(task, play, bonus)]
    if not play.faults.keys() & {"unreadable", "observation", "reward", "mask"}:
        findings.append(_judge_seeding(play, _play(task, seeds, REPEATED_STEPS)))
    return sorted(findings, key=lambda each: ("problem", "warning", "ok").index(each.level))


def _play(task: Task, seeds: Seeds, steps: int) -> _Play:
    play, start = _Play(), time.perf_counter()
    player = _play_envpool if task.backend == "envpool" else _play_gymnasium
    for arrays, reward, ended in player(task, seeds, play):
        if not play.rewards:
            start = time.perf_counter()  # making the environment is not stepping it
        play.rewards.append(reward)
        play.episodes += ended
        if len(play.observations) < REPEATED_STEPS:
            play.observations.append(arrays)
        for name, values in arrays.items():
            if values.dtype == np.float32:
                play.largest[name] = max(play.largest.get(name, 0), float(np.abs(values).max()))
        play.seconds = time.perf_counter() - start
        if len(play.rewards) >= steps or play.seconds > MAX_SECONDS:
            break
    return play


def _play_envpool(task: Task, seeds: Seeds, play: _Play) -> Iterator[tuple[Arrays, float, bool]]:
    rng = seeds.generator()
    with closing(open_envs(task, 1, seeds)) as envs:
        envs.reset()
        while True:
            step, _ = envs.step(envs.spaces.actions.sample(rng, 1))
            yield step.observations, float(step.rewards[0]), bool(step.ended[0])


def _play_gymnasium(task: Task, seeds: Seeds, play: _Play) -> Iterator[tuple[Arrays, float, bool]]:
    """The bare environment, since the back end hides some faults and stops at others."""
    spaces, rng = task.spaces(), seeds.generator()
    with closing(task.make()) as env:
        for episode in itertools.count():
            (observation, info), ended = env.reset(seed=seeds.integer(episode)), False
            while not ended:
                if not _is_usable(task, observation, play):
                    return
                mask = _legal_actions(task, env, observation, info, play)
                action = spaces.actions.decode_each(spaces.actions.sample(rng, 1, mask))[0]
                arrays, kept = spaces.read_one(observation), copy.deepcopy(observation)
                if len(outcome := env.step(action)) != 5:
                    raise UsageError(OLD_API)
                _watch_buffer(task, observation, kept, play)
                observation, reward, terminated, truncated, info = outcome
                ended = bool(terminated or truncated)
                yield arrays, _as_number(reward, play), ended
            _is_usable(task, observation, play)


def _is_usable(task: Task, observation: Any, play: _Play) -> bool:
    for path, space in leaves(task.observation_space):
        name = f"the observation's {name_of(path, '')}" if path else "the observation"
        try:
            value = np.asarray(dig(observation, path))
            fits = isinstance(space, gym_spaces.Text) or value.shape == space.shape
        except (LookupError, TypeError, ValueError):
            fits = False
        if not fits:
            text = f"{name} is missing or not shaped like its space, {space}. Make them agree."
            play.note("unreadable", "problem", text)
            return False
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            text = f"{name} is not finite (NaN or infinite). Look for a division by zero in step."
            play.note("observation", "problem", text)
        elif not _contains(space, value):
            text = f"{name} is outside its space, {space}: {value!r:.80}. Correct the space."
            play.note("outside", "problem", " ".join(text.split()))
    return True


def _contains(space: gym_spaces.Space[Any], value: Array) -> bool:
    """As `space.contains`, but any dtype will do."""
    if isinstance(space, gym_spaces.Box):
        cast = value.astype(space.dtype) if space.low.dtype.kind == "f" else value
        return bool(((space.low <= cast) & (cast <= space.high)).all())
    return isinstance(space, gym_spaces.Text) or space.contains(value.astype(space.dtype))


def _legal_actions(task: Task, env: Env, observation: Any, info: Any, play: _Play) -> Array | None:
    if not task.masked or (given := mask_of(env, observation, info)) is None:
        return None
    spaces = task.spaces()
    mask = spaces.read_masks(given, 1)
    if len(spaces.actions.stuck(mask)):
        text = "the action mask has no legal action. Always allow one, or end the episode."
        play.note("mask", "problem", text)
    return mask


def _watch_buffer(task: Task, observation: Any, kept: Any, play: _Play) -> None:
    for path, _ in leaves(task.observation_space):
        now, before = (np.asarray(dig(each, path)) for each in (observation, kept))
        if now.tobytes() != before.tobytes():
            text = "step reuses its observation buffer. Outrider copies it, but others may not."
            play.note("buffer", "warning", f"{text} Return a copy.")


def _as_number(reward: Any, play: _Play) -> float:
    try:
        number = float(np.asarray(reward).item())
    except (TypeError, ValueError):
        number = math.nan
    if math.isfinite(number):
        return number
    play.note("reward", "problem", f"a reward is not finite: {reward!r:.40}. Return one number.")
    return 0.0


def _judge(task: Task, play: _Play, bonus: str) -> Iterator[Finding]:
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
    yield Finding("ok", f"{steps / play.seconds:,.0f} steps a second in one environment.")


def _judge_rewards(play: _Play, bonus: str) -> Finding:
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


def _judge_seeding(first: _Play, second: _Play) -> Finding:
    pairs = zip(first.observations, second.observations, strict=False)
    same = all(np.array_equal(one[name], other[name]) for one, other in pairs for name in one)
    if same and all(a == b for a, b in zip(first.rewards, second.rewards, strict=False)):
        return Finding("ok", "the same seed and actions give the same episode.")
    return Finding(
        "warning",
        "the seed is ignored, so runs will not repeat or resume exactly. Call"
        " super().reset(seed=seed), and draw all random numbers from self.np_random.",
    )
