"""Refusing a vector whose scores would not be the task's, or whose agent could not be saved."""

import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np

from outrider.envs.autoreset import settle_mode
from outrider.envs.batches import each_leaf, leaves_of, on_host
from outrider.envs.conventions import first_env, layers, packages_of
from outrider.envs.finding import find_task
from outrider.envs.making import construct
from outrider.envs.normalizers import REFUSAL, counter_of, held_objects, refuse_normalizers
from outrider.envs.sb3 import FromSB3, is_sb3
from outrider.envs.task import Task
from outrider.envs.vector_backend import VectorBackend
from outrider.errors import UsageError
from outrider.settings.task import EnvSettings
from outrider.spaces.fields import MASK
from outrider.system.generators import own_globals
from outrider.system.references import Instance
from outrider.system.seeds import Purpose, Seeds

STEPS, ATARI_STEPS = 8, 1000
ATARI_OPTIONS = ("reward_clipping", "reward_clip", "episodic_life", "life_loss_info")
ATARI_WRAPPERS = {"ClipRewardEnv": "clip_reward", "EpisodicLifeEnv": "terminal_on_life_loss"}
NOT_THE_GAME = (
    "{} clips rewards or ends an episode at a lost life, so its scores are not the game's. Make it"
    " with {}. Or train on the id, as ALE/Pong-v5, whose scores are for whole, unclipped games."
)


def refuse_vector(task: Task) -> None:
    """Raise a UsageError, with the remedy, if no new run should start on this task's vector."""
    if (simulator := task.simulator) is None:
        return
    with (
        own_globals(0),
        closing(VectorBackend(task, simulator, Seeds(0, Purpose.PROBE))) as backend,
    ):
        for refusal in _refusals(task, simulator.env, backend):
            if refusal:
                raise UsageError(refusal)
    settle_mode(task)
    if simulator.doubt:
        raise UsageError(simulator.doubt)


def _refusals(task: Task, env: Any, backend: VectorBackend) -> Iterator[str | None]:
    chain = [layer for layer in layers(env) if not isinstance(layer, FromSB3)]
    yield from map(_of_known_normalizer, chain)
    for wrapper, inner in pairwise(chain):
        if _adapts(wrapper, inner, backend):
            yield REFUSAL.format(type(wrapper).__name__)
    with backend.watchdog.starting():
        within = _of_environments(chain[-1])
    yield from within
    yield _of_own_statistics(chain[-1], backend)
    if "envpool" in packages_of(env):
        yield _of_atari_options("EnvPool", getattr(chain[-1], "config", {}))
    elif "ale_py" in packages_of(env):
        yield _of_ale(task, backend)


def _of_known_normalizer(layer: Any) -> str | None:
    kinds, name = {kind.__name__ for kind in type(layer).__mro__}, type(layer).__name__
    is_sb3s = "VecNormalize" in kinds
    if (is_sb3s and layer.norm_obs and layer.training) or (
        "NormalizeObservation" in kinds and getattr(layer, "update_running_mean", True)
    ):
        return REFUSAL.format(name)
    if (is_sb3s and layer.norm_reward) or "NormalizeReward" in kinds:
        return (
            f"{name} scales the rewards, so no return would be the task's. Remove it. Outrider"
            " scales what it learns from, with --reward.scaling running."
        )
    return None


def _adapts(wrapper: Any, inner: Any, backend: VectorBackend) -> bool:
    """Return whether, in a copy of the wrapper, large inputs shrink or lower later outputs."""
    actions = backend.spaces.actions
    sent = backend.to_simulator(
        actions.decode(actions.sample(backend.seeds.generator(), backend.size))
    )
    with suppress(Exception):  # it need not bear being copied, or made-up data
        fake = _FakeVector(inner)
        copy = _copy_of(wrapper, {id(inner): fake})

        def outputs(scale: float) -> Any:
            fake.scale, rows = scale, []
            copy.reset()
            for _ in range(STEPS):
                parts = map(on_host, leaves_of(tuple(copy.step(sent)[:2])))
                rows.append(np.concatenate([np.ravel(part[0])[:256] for part in parts]))
            return np.array(rows, float)

        before, _, after = outputs(1), outputs(1e5), outputs(1)
        shrinks = np.ptp(after, axis=0) < np.ptp(before, axis=0) / 50
        return bool((shrinks | (after.max(axis=0) < before.min(axis=0) - 100)).any())
    return False


def _copy_of(wrapper: Any, memo: dict[int, Any]) -> Any:
    """Return a copy without the attributes that cannot be copied, or that hold a resource."""
    copy = memo[id(wrapper)] = object.__new__(type(wrapper))
    for name, value in vars(wrapper).items():
        if id(value) in memo or not hasattr(value, "close"):
            with suppress(Exception):
                vars(copy)[name] = deepcopy(value, memo)
    return copy


class _FakeVector:
    """Stands in for a vector. It gives made-up numbers, and passes no call on."""

    def __init__(self, env: Any) -> None:
        self._env, self._is_sb3, self.scale, self._time = env, is_sb3(env), 1.0, 0
        self._first = env.reset() if self._is_sb3 else env.reset(seed=0)[0]
        self.unwrapped = self

    def __getattr__(self, name: str) -> Any:
        return (lambda *_, **__: None) if callable(own := getattr(self._env, name)) else own

    def reset(self, **_: Any) -> Any:
        return self.step()[0] if self._is_sb3 else (self.step()[0], {})

    def step(self, _: Any = None) -> Any:
        self._time, count = self._time + 1, self._env.num_envs
        seen = each_leaf(lambda leaf: 0.0 * leaf + self.scale * (1 + self._time % 4), self._first)
        rewards = leaves_of(seen)[0].reshape(count, -1)[:, 0] + 0
        if self._is_sb3:
            return seen, rewards, rewards < 0, [{} for _ in range(count)]
        return seen, rewards, rewards < 0, rewards < 0, {}

    step_wait = step


def _of_own_statistics(vector: Any, backend: VectorBackend) -> str | None:
    """Look for a count, mean and variance that grow, while one seed gives two different plays."""
    counters = [(held, key) for held in held_objects(vector) if (key := counter_of(held))]
    plays, counts = [], []
    for _ in range(2 if counters else 0):
        backend.restart(backend.seeds)
        seen, rng = backend.reset(), backend.seeds.generator()
        for _ in range(STEPS):
            step = backend.step(backend.spaces.actions.sample(rng, backend.size, seen.get(MASK)))
            seen = step.observations
        plays.append([array.tobytes() for array in (step.rewards, *seen.values())])
        counts.append([np.sum(on_host(getattr(held, key))) for held, key in counters])
    for i, (held, _) in enumerate(counters):
        if counts[1][i] - counts[0][i] >= STEPS and plays[0] != plays[1]:
            return REFUSAL.format(type(held).__name__)
    return None


def _of_environments(vector: Any) -> list[str | None]:
    """Return what is wrong with the environments in one of Gymnasium's or SB3's vectors."""
    if isinstance(vector, gym.vector.AsyncVectorEnv):
        vector.set_attr("outrider_refusal", _of_this_workers_environment)
        return [*vector.call("outrider_refusal")]
    if "SubprocVecEnv" in {kind.__name__ for kind in type(vector).__mro__}:
        vector.set_attr("outrider_refusal", _of_this_workers_environment, 0)
        return [*vector.env_method("outrider_refusal", indices=0)]
    return [_of_environment(first_env(vector))]


def _of_this_workers_environment() -> str | None:
    """Inspect the environment of the worker that calls this, which no library hands over."""
    return _of_environment(sys._getframe(1).f_locals.get("env"))


def _of_environment(env: Any) -> str | None:
    names = [type(layer).__name__ for layer in layers(env)]
    if options := [f"{ATARI_WRAPPERS[name]}=False" for name in names if name in ATARI_WRAPPERS]:
        return NOT_THE_GAME.format("AtariWrapper", " and ".join(options))
    if not isinstance(env, gym.Env):
        return None
    try:
        refuse_normalizers(find_task(EnvSettings(id=names[-1]), Instance(env)))
    except UsageError as error:
        return str(error) if str(error).endswith(REFUSAL.format("")) else None
    return None


def _of_atari_options(name: str, options: Any) -> str | None:
    wrong = " and ".join(f"{key}=False" for key in ATARI_OPTIONS if options.get(key))
    return wrong and NOT_THE_GAME.format(name, wrong)


def _of_ale(task: Task, backend: VectorBackend) -> str | None:
    """Find the options of ale-py's vector, which keeps none, by making another or by play."""
    if not isinstance(task.factory, Instance):
        ale = sys.modules["ale_py"]
        with patch.object(ale, "ALEVectorInterface", wraps=ale.ALEVectorInterface) as spy:
            construct(task.family, task.factory)
        if spy.call_args:
            return _of_atari_options("AtariVectorEnv", spy.call_args.kwargs)
    seen, rng, is_unclipped = backend.reset(), backend.seeds.generator(), False
    for _ in range(ATARI_STEPS):
        step = backend.step(backend.spaces.actions.sample(rng, backend.size, seen.get(MASK)))
        if any(info.get("lives") for info in step.infos) and step.terminated.any():
            return _of_atari_options("AtariVectorEnv", {"episodic_life": True})
        is_unclipped |= bool((np.abs(step.rewards) > 1).any())
        if is_unclipped and step.infos:
            return None
    remedy = "reward_clipping=False, in a function, since an instance does not show its options"
    return None if is_unclipped else NOT_THE_GAME.format("By default, AtariVectorEnv", remedy)
