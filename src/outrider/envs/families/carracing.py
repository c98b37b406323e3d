"""CarRacing: 84×84 grey frames, four to a step and four to a stack, with five actions."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.envs.families.base import Env, Family
from outrider.spaces.trees import Space
from outrider.types import Array

FRAME = spaces.Box(0, 255, (84, 84), np.uint8)
# Gymnasium's five actions as (steer, gas, brake); EnvPool has only the continuous form.
FIVE_ACTIONS = np.array([(0, 0, 0), (0.6, 0, 0), (-0.6, 0, 0), (0, 0.2, 0), (0, 0, 0.8)])
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Row i holds how much of each of 96 pixels falls into the i-th of 84.
SHRINK = np.eye(96, dtype=np.float32).repeat(7, axis=0).reshape(84, 8, 96).mean(axis=1)


def shrink(frames: Array) -> Array:
    """Return 96×96 colour frames as 84×84 grey ones, averaged by area."""
    grey: Array = np.rint(SHRINK @ (frames @ LUMA) @ SHRINK.T).astype(np.uint8)
    return grey


class CarRacing(Family):
    ids = r"CarRacing-v3"
    needs: ClassVar = {"Box2D": "gymnasium[box2d]"}
    default_preset = "carracing-default"
    layout = "chw"
    frame_stack = 4
    action_repeat = 4
    same_on_envpool = True
    pool_flaws: ClassVar = {ids: "it draws other frames, without smoothing"}
    portable_kwargs = ("continuous", "lap_complete_percent")

    @property
    def continuous(self) -> bool:
        return bool(self.settings.kwargs.get("continuous", False))

    def make(self) -> Env:
        return _Frames(self._make(self.id, {**self.settings.kwargs, "continuous": self.continuous}))

    def pool_task(self) -> tuple[str, dict[str, Any]]:
        return self.id, {k: v for k, v in self.settings.kwargs.items() if k != "continuous"}

    def pool_spaces(self, observation: Space, action: Space) -> tuple[Space, Space]:
        return FRAME, action if self.continuous else spaces.Discrete(len(FIVE_ACTIONS))

    def pool_observations(self, observations: Any) -> Any:
        return shrink(observations)

    def pool_actions(self, actions: Any) -> Any:
        return actions if self.continuous else FIVE_ACTIONS[actions]


class _Frames(gym.Wrapper[Any, Any, Any, Any]):
    """Repeats each action and shrinks the last frame."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.observation_space = FRAME

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        frame, info = self.env.reset(**kwargs)
        return shrink(frame), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(CarRacing.action_repeat):
            frame, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return shrink(frame), total, terminated, truncated, info
