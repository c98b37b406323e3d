"""A Stable-Baselines3 `VecEnv`, speaking as a Gymnasium vector that resets in the same step."""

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
        observations, rewards, ended, infos = self.venv.step(actions)
        ended = np.asarray(ended, bool)
        cut = ended & [bool(each.get("TimeLimit.truncated")) for each in infos]
        own = ("TimeLimit.truncated", "terminal_observation")
        info = {
            "final_obs": [*map(final_of, infos)],
            "final_info": [{k: v for k, v in each.items() if k not in own} for each in infos],
        }
        pairs = zip(ended, self._reset_infos(), infos, strict=True)
        current = [first if is_new else last for is_new, first, last in pairs]
        return observations, rewards, ended & ~cut, cut, info | self._masks(current)

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Only Stable-Baselines3's own vectors are known to hold Gymnasium environments."""
        kinds = {kind.__name__ for kind in type(self.venv.unwrapped).__mro__}
        if not kinds & {"DummyVecEnv", "SubprocVecEnv"}:
            return [None] * self.num_envs
        return list(self.venv.env_method(method, *arguments, **keywords))

    def _reset_infos(self) -> list[State]:
        """Only the innermost vector keeps them."""
        return list(getattr(self.venv.unwrapped, "reset_infos", [{}] * self.num_envs))

    def _masks(self, infos: list[State]) -> State:
        if all(MASK in each for each in infos):
            return {MASK: [each[MASK] for each in infos]}
        return {}


def _marking_truncations(step_wait: Callable[[], Any]) -> Any:
    *outcome, terminated, truncated, infos = step_wait()
    rows = zip(infos, terminated, truncated, strict=True)
    infos = [{**info, "TimeLimit.truncated": bool(cut and not over)} for info, over, cut in rows]
    return *outcome, terminated, truncated, infos
