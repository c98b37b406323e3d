"""Refusing an environment that normalises by running statistics of its own.

An agent cannot act without those statistics, which differ between environments and are not saved
with it. And where they scale the rewards, the reported returns are not the task's.
"""

import copy
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import gymnasium as gym
import numpy as np

from outrider.envs.families.base import Env
from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.introspection.objects import attributes, is_users_module, packages_of
from outrider.envs.introspection.variables import Variables
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.errors import UsageError
from outrider.spaces.fields import MASK
from outrider.system.child import Child, ChildError
from outrider.system.seeds import Purpose, Seeds
from outrider.system.watchdog import HangError
from outrider.types import Array

STEPS, LONG_STEPS, MAX_ITEMS, MAX_OBJECTS = 8, 2048, 16, 2000
SEEDS = Seeds(0, Purpose.PROBE)
GYMNASIUMS = (gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward)
SPREADS = {"var", "vars", "variance", "std", "stdev", "stddev", "sigma", "m2", "ss", "sq", "v"}
MOMENTS = ({"count", "n"}, {"mean"}, SPREADS)  # one name of each
REFUSAL = (
    "{} normalises by running statistics, which a saved agent would lack and which would change the"
    " scores. Remove it or freeze its statistics. Outrider normalises by itself, with"
    " --network.normalize-observations true and --reward.scaling running."
)


def refuse_normalizers(task: Task) -> None:
    """Raise a UsageError that names the layer with running statistics, if there is one."""
    has_layers = task.capabilities.has_env_objects and not task.capabilities.is_vector
    if not (has_layers and (task.is_users or task.factory or task.family.spec)):
        return None
    if task.sharing != "isolated":
        return _inspect(task)
    child = Child("the environment's subprocess", task.settings.timeout, "env.timeout")
    try:
        with suppress(ChildError):  # training will meet that too
            child.call(_inspect, task)
    finally:
        child.end()


def _inspect(task: Task) -> None:
    backend = GymnasiumBackend(task, [0], SEEDS)
    with closing(VectorEnv(task, 1, start=lambda: backend).start()) as envs:
        try:
            envs.reset()
            culprit = _known(backend.envs[0]) or _by_experiment(envs, backend)
        except HangError:
            raise
        except Exception:  # training will meet that too, and save what it can
            return
    if culprit:
        raise UsageError(REFUSAL.format(culprit))


def _known(env: Env) -> str | None:
    """Return the name of one of Gymnasium's normalising wrappers, unless it is frozen."""
    running = (w for w in held_objects(env) if isinstance(w, GYMNASIUMS) and w.update_running_mean)
    return next((type(wrapper).__name__ for wrapper in running), None)


def _by_experiment(envs: VectorEnv, backend: GymnasiumBackend) -> str | None:
    """Return the name of a layer or an object that is seen to adapt to what passes through it."""
    held = [*held_objects(backend.envs[0])]
    *wrappers, inner = (layer for layer in held if isinstance(layer, gym.Env))
    counters = [(owner, key) for owner in held if (key := counter_of(owner))]
    with closing(_Tape(inner)) as tape:
        counts, plays = [], []
        for _ in range(2 if counters else 1):
            plays.append([row.tobytes() for row in _play(envs)])
            counts.append([np.sum(getattr(owner, key)) for owner, key in counters])
        tape.is_playing = True
        for wrapper in reversed(wrappers):
            # A wrapper may reject the made-up data.
            with suppress(Exception), backend.guard.private_generators():
                if _adapts(wrapper, tape, backend):
                    return type(wrapper).__name__
    # A simulator that normalises has nothing inside it to replace, so its statistics must be found.
    for (owner, _), first, second in zip(counters, counts[0], counts[-1], strict=True):
        if second - first >= STEPS and plays[0] != plays[1]:
            return type(owner).__name__
    uses = Variables(backend.envs[0]).uses
    for owner in held:
        for key in attributes(owner).keys() & uses["divide"] & (uses["assign"] | uses["write"]):
            if _last_word(key) in SPREADS and _is_running_divisor(envs, owner, key):
                return type(owner).__name__
    return None


def _is_running_divisor(envs: VectorEnv, owner: object, key: str) -> bool:
    """Return whether a number outlasts a reset, divides an output, and is changed by play.

    This finds the statistics that are refreshed too seldom for `_adapts` to see it.
    """
    if np.asarray(before := copy.deepcopy(getattr(owner, key))).dtype.kind != "f":
        return False
    sizes = []
    try:
        for value in (before, before + 1e12):
            setattr(owner, key, copy.deepcopy(value))
            sizes.append(np.abs([*_play(envs, is_one_episode=True)]).mean(axis=0))
    finally:
        setattr(owner, key, copy.deepcopy(before))
    if not (sizes[1] < sizes[0] / 1000).any():
        return False
    for _ in _play(envs, LONG_STEPS):
        pass
    return not np.array_equal(getattr(owner, key), before)


def _play(envs: VectorEnv, steps: int = STEPS, is_one_episode: bool = False) -> Iterator[Array]:
    """Play the same seed and actions each time. Yield each reward and observation, as one row."""
    envs.backend.restart(SEEDS)
    envs.reset()
    rng = SEEDS.generator()
    for _ in range(steps):
        step, ended = envs.step(envs.spaces.actions.sample(rng, 1, envs.observations.get(MASK)))
        yield np.concatenate([step.rewards, *map(np.ravel, step.observations.values())])
        if ended and is_one_episode:
            return


def _adapts(wrapper: Env, tape: "_Tape", backend: GymnasiumBackend) -> bool:
    """Return whether larger inputs make the wrapper's later outputs smaller, again and again.

    A counter or noise does not depend on the inputs, and a curriculum's response levels off.
    """
    space = copy.deepcopy(wrapper.action_space)
    space.seed(0)
    actions = [space.sample() for _ in range(STEPS)]

    def outputs(scale: float = 1) -> Any:
        tape.scale, tape.time = scale, 0
        backend.guard.run(0, partial(wrapper.reset, seed=0), 0)
        steps = (backend.guard.run(0, partial(wrapper.step, action)) for action in actions)
        return np.array([[*_numbers(step[0]), float(step[1])] for step in steps])

    before = [(carried, carried.now()) for carried in backend.carried]
    try:
        seen = [outputs(), outputs()]
        if np.array_equal(*seen):  # nothing is carried over, unless it is a range that has settled
            seen[1:] = [(outputs(0.5), outputs(2), outputs())[-1]]
        if np.array_equal(*seen):
            return False
        seen[1:] = [(outputs(scale), outputs(scale), outputs())[-1] for scale in (1e2, 1e4)]
    finally:
        for carried, changes in before:  # the user's instance goes on to train
            carried.restore(changes)
    spreads, levels = np.ptp(seen, axis=1), np.mean(seen, axis=1)
    shrinks = (spreads[2] < spreads[1] / 5) & (spreads[1] < spreads[0] / 2)
    falls = np.abs(levels[2] - levels[1]) > 20 * np.abs(levels[1] - levels[0])
    return bool((shrinks | (falls & (levels[2] < levels[1]) & (levels[1] < levels[0]))).any())


class _Tape:
    """Stands in for a simulator's methods. It records a step, and then plays variations of it."""

    def __init__(self, env: Any) -> None:
        self.is_playing, self.scale, self.time = False, 1.0, 0
        self._env, self._own = env, {k: v for k, v in vars(env).items() if k in ("reset", "step")}
        self._recorded: dict[str, Any] = {}
        for name in ("reset", "step"):
            setattr(env, name, partial(self._call, name, getattr(env, name)))

    def close(self) -> None:
        del self._env.reset, self._env.step
        vars(self._env).update(self._own)

    def _call(self, name: str, method: Any, *arguments: Any, **keywords: Any) -> Any:
        if not self.is_playing:
            outcome = method(*arguments, **keywords)
            self._recorded.setdefault(name, outcome)
            return outcome
        self.time += 1
        value, info = self.scale * (1 + self.time % 4), dict(self._recorded[name][-1])
        observation = _filled(self._recorded["reset"][0], value)
        return (observation, info) if name == "reset" else (observation, value, False, False, info)


def _filled(observation: Any, value: float) -> Any:
    """Return an observation of the same form, with this value in each array."""
    if isinstance(observation, dict):
        return {k: v if k == MASK else _filled(v, value) for k, v in observation.items()}
    if isinstance(observation, tuple):
        return tuple(_filled(part, value) for part in observation)
    is_array = isinstance(observation, np.ndarray | list | float)
    return np.full(np.shape(observation), value, np.float32) if is_array else observation


def _numbers(observation: Any) -> list[float]:
    """Return a sample of the numbers in an observation."""
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return [number for part in parts for number in _numbers(part)]
    array = np.ravel(observation)
    return [*array[:: array.size // 256 + 1]] if array.dtype.kind in "biuf" else []


def counter_of(value: Any) -> str | None:
    """Return the name of an object's count of samples, if it also has their mean and variance."""
    names = {_last_word(key): key for key in attributes(value)}
    if all(names.keys() & synonyms for synonyms in MOMENTS):
        return names[min(names.keys() & MOMENTS[0])]
    return None


def _last_word(name: str) -> str:
    return name.strip("_").lower().rpartition("_")[2]


def held_objects(env: Env) -> Iterator[Any]:
    """Yield the environment and the objects that it holds, the nearer ones first."""
    due, seen, packages = [env], {id(env)}, packages_of(env) | {"gymnasium"}
    for value in due:
        parts: list[Any] = []
        if isinstance(value, dict | list | tuple):
            if len(value) <= MAX_ITEMS:
                parts = [*(value.values() if isinstance(value, dict) else value)]
        elif isinstance(value, MethodType):
            parts = [value.__self__]
        elif isinstance(value, FunctionType):
            with suppress(ValueError):  # an empty cell
                parts = [cell.cell_contents for cell in value.__closure__ or ()]
        elif isinstance(value, gym.Env) or is_users_module(type(value).__module__, packages):
            yield value
            parts = [*attributes(value).values()]
        elif type(value).__name__.startswith("Running"):  # another library's RunningMeanStd
            yield value
        for part in parts:
            if id(part) not in seen and len(due) < MAX_OBJECTS and not isinstance(part, type):
                seen.add(id(part))
                due.append(part)
