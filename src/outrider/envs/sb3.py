"""A Stable-Baselines3 `VecEnv`, adapted to a Gymnasium vector with same-step autoreset."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from outrider.envs.conventions import packages_of
from outrider.envs.infos import final_of
from outrider.spaces.fields import MASK
from outrider.types import State


def is_sb3(env: Any) -> bool:
    return any(kind.__name__ == "VecEnv" for kind in type(env).__mro__) and hasattr(
        env, "env_method"
    )


class FromSB3:
    metadata: ClassVar = {"autoreset_mode": "SameStep"}

    def __init__(self, venv: Any) -> None:
        self.venv, self.num_envs = venv, venv.num_envs
        self.single_observation_space = venv.observation_space
        self.single_action_space = venv.action_space
        self.unwrapped = self
        self.action_masks = getattr(venv.unwrapped, "action_masks", None)
        self._supersuit = venv.unwrapped if "supersuit" in packages_of(venv.unwrapped) else None
        if self._supersuit:  # its wrapper for Stable-Baselines3 drops the difference
            inner = self._supersuit
            inner.step_wait = partial(_marking_truncations, partial(type(inner).step_wait, inner))

    def reset(self, seed: int) -> tuple[Any, State]:
        if self._supersuit:  # it has no seed(), but later resets go on from this one's
            self._supersuit.reset(seed=seed)
        else:
            self.venv.seed(seed)
        return self.venv.reset(), self._masks(self._reset_infos())

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, State]:
        if isinstance(actions, dict | tuple):  # it takes one action after another
            actions = [*iterate(batch_space(self.single_action_space, self.num_envs), actions)]
        observations, rewards, done, infos = self.venv.step(actions)
        done = np.asarray(done, bool)
        truncated = done & [bool(row.get("TimeLimit.truncated")) for row in infos]
        own = ("TimeLimit.truncated", "terminal_observation")
        info = {
            "final_obs": [*map(final_of, infos)],
            "final_info": [{k: v for k, v in row.items() if k not in own} for row in infos],
        }
        pairs = zip(done, self._reset_infos(), infos, strict=True)
        current = [first if is_new else last for is_new, first, last in pairs]
        return observations, rewards, done & ~truncated, truncated, info | self._masks(current)

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of each environment, if the vector is known to hold Gymnasium's."""
        kinds = {kind.__name__ for kind in type(self.venv.unwrapped).__mro__}
        if not kinds & {"DummyVecEnv", "SubprocVecEnv"}:
            return [None] * self.num_envs
        return list(self.venv.env_method(method, *arguments, **keywords))

    def _reset_infos(self) -> list[State]:
        """Return each environment's `info` from its last reset, which the innermost vector has."""
        return list(getattr(self.venv.unwrapped, "reset_infos", [{}] * self.num_envs))

    def _masks(self, infos: list[State]) -> State:
        if all(MASK in info for info in infos):
            return {MASK: [info[MASK] for info in infos]}
        return {}


def _marking_truncations(step_wait: Callable[[], Any]) -> Any:
    *outcome, terminated, truncated, infos = step_wait()
    rows = zip(infos, np.logical_and(truncated, np.logical_not(terminated)).tolist(), strict=True)
    infos = [{**info, "TimeLimit.truncated": is_truncated} for info, is_truncated in rows]
    return *outcome, terminated, truncated, infos
