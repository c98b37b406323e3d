"""A Stable-Baselines3 `VecEnv`, speaking as a Gymnasium vector that resets in the same step."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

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

    def reset(self, seed: int) -> tuple[Any, State]:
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
            "final_obs": [each.get("terminal_observation") for each in infos],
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
