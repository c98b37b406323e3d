"""Random play that reads an environment as training does, and notes what it meets."""

import itertools
import time
import warnings
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from outrider.envs.guard import EnvGuard
from outrider.envs.making import OLD_API
from outrider.envs.opening import open_envs
from outrider.envs.reading import UNREAD, excess_of, read_observation, read_step
from outrider.envs.task import Task
from outrider.envs.vector import NO_LEGAL_ACTION
from outrider.envs.vectors import prepare_vector
from outrider.errors import RunError, UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.reading import as_array, part_of
from outrider.spaces.spaces import Spaces
from outrider.system.generators import positions
from outrider.system.seeds import Seeds
from outrider.types import Arrays

MAX_SECONDS = 4.0
REPEATED_STEPS = 100

Game: TypeAlias = Generator[tuple[Arrays, float, bool], None, None]  # s, reward, whether it ended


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
    """What random play met. Of each kind of fault, the first is kept."""

    rewards: list[float] = field(default_factory=list)
    observations: list[Arrays] = field(default_factory=list)  # the first few
    largest: dict[str, float] = field(default_factory=dict)
    generators: set[str] = field(default_factory=set)  # the global ones that it drew from
    episodes: int = 0
    seconds: float = 0.0
    faults: dict[str, Finding] = field(default_factory=dict)

    @property
    def was_refused(self) -> bool:
        return "refusal" in self.faults

    def note(self, kind: str, level: Literal["problem", "warning", "ok"], text: str | None) -> None:
        if text:
            self.faults.setdefault(kind, Finding(level, text))


def play_randomly(task: Task, seeds: Seeds, steps: int) -> Play:
    """Up to so many steps. It ends, with a problem, exactly where training would."""
    play, start, spaces = Play(), time.perf_counter(), task.spaces()
    is_here = task.capabilities.has_env_objects and task.copies != "isolated"
    player = _play_bare if is_here else _play_backend
    planes = [each.name for each in spaces.fields if each.dtype == np.float32]
    try:
        with closing(player(task, spaces, seeds, play)) as game:
            for arrays, reward, ended in game:
                if not play.rewards:
                    start = time.perf_counter()  # making the environment is not stepping it
                play.rewards.append(reward)
                play.episodes += ended
                if len(play.observations) < REPEATED_STEPS:
                    play.observations.append(arrays)
                for name in planes:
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


def _play_backend(task: Task, spaces: Spaces, seeds: Seeds, play: Play) -> Game:
    """Of a vector, every environment is checked, and the first is counted."""
    rng, count = seeds.generator(), task.size or 1
    prepare_vector(task, warn=partial(play.note, "final", "warning"))
    with closing(open_envs(task, count, seeds)) as envs:
        envs.reset()
        while True:
            step, _ = envs.step(spaces.actions.sample(rng, count, envs.observations.get(MASK)))
            yield step.observations, float(step.rewards[0]), bool(step.done[0])


def _play_bare(task: Task, spaces: Spaces, seeds: Seeds, play: Play) -> Game:
    """The bare environment, since the back end hides what is only worth a warning."""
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
            reset, ended = partial(env.reset, seed=seed), False
            observation, info = guard.run(0, partial(watched, reset), seed)
            with warnings.catch_warnings(action="ignore"):  # it is a finding here
                arrays = read_observation(spaces, env, observation, info)
            while not ended:
                _judge_observation(spaces, arrays, play)
                play.note("keys", "warning", spaces.undeclared(observation))
                if spaces.masked and len(spaces.actions.stuck(arrays[MASK])):
                    raise UsageError(NO_LEGAL_ACTION.format(""))
                row = spaces.actions.sample(rng, 1, arrays.get(MASK))
                step = partial(env.step, spaces.actions.decode_each(row)[0])
                kept, outcome = _bytes(spaces, observation), guard.run(0, partial(watched, step))
                following, reward, terminated, ended, info = read_step(spaces, env, outcome)
                if not ended and _bytes(spaces, observation) != kept:
                    text = "step reuses its observation buffer. Outrider copies it, but others"
                    play.note("buffer", "warning", f"{text} may not. Return a copy.")
                if not np.isfinite(reward):
                    raise RunError(f"non-finite reward: {reward}. Look for a division by zero.")
                yield arrays, reward, ended
                observation, arrays = outcome[0], following
            play.note("info", "warning", excess_of(info))
            if not terminated:
                _judge_observation(spaces, arrays, play)
            elif arrays[UNREAD].any() or spaces.is_valid(arrays, within_bounds=True) is not None:
                text = "a terminated state has no valid observation. None is needed, and any bonus"
                play.note("terminal", "ok", f"{text} is 0 there.")


def _judge_observation(spaces: Spaces, arrays: Arrays, play: Play) -> None:
    for each in spaces.frames:
        values = arrays[each.name]
        if each.is_invalid(values) is not None:
            hint = "" if each.kind == "category" else " Look for a division by zero in step."
            raise UsageError(each.complaint(values[0]) + hint)
        if "outside" not in play.faults and each.name in spaces.bounds:
            low, high = spaces.bounds[each.name]
            for i in np.flatnonzero((values < low) | (values > high))[:1]:
                text = (
                    f"{each.title} is outside its space: it holds {values.flat[i]:g}, where the"
                    f" bounds are {low.flat[i]:g} to {high.flat[i]:g}. It is read as it is."
                )
                play.note("outside", "warning", f"{text} Correct the bounds.")


def _bytes(spaces: Spaces, observation: Any) -> list[bytes]:
    numeric = (each for each in spaces.frames if each.kind != "text")
    return [as_array(each, part_of(observation, each)).tobytes() for each in numeric]
