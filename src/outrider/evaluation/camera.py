"""Taking pictures of an environment without changing what happens in it."""

import os
import sys
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from outrider.core.errors import UsageError
from outrider.core.spaces import Spaces
from outrider.core.trees import dig
from outrider.core.types import Array
from outrider.envs.families.base import Env


def has_screen() -> bool:
    named = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))
    return sys.platform != "linux" or named


class Camera(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps a frame of each moment of the first episode, until it is taken from `frames`.

    An environment that cannot render is filmed through its image observation.
    """

    def __init__(self, env: Env, spaces: Spaces) -> None:
        super().__init__(env)
        self.frames: deque[Array] = deque()
        self._image = next((field for field in spaces.fields if field.kind == "image"), None)
        self._is_over = False

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._shoot(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, _ = outcome = self.env.step(action)
        self._shoot(observation)
        self._is_over |= bool(terminated or truncated)
        return outcome

    def _shoot(self, observation: Any) -> None:
        if self._is_over:
            return
        frame = self._render()
        if frame is None and (field := self._image):
            planes = field.read([dig(observation, field.path)])[0].astype(float)
            low, high = (0, field.peak) if field.dtype == np.uint8 else (planes.min(), planes.max())
            frame = np.moveaxis(planes if len(planes) == 3 else planes[-1:], 0, -1)
            frame = 255 * (frame - low) / (high - low or 1)
        if frame is None:
            raise UsageError(
                "the environment has nothing to film. Give it a render() that returns an RGB array."
            )
        frame = np.atleast_3d(frame)
        self.frames.append(np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3)).astype(np.uint8))

    def _render(self) -> Any:
        # Some environments step differently in a render mode, and some draw random numbers here.
        env = self.env.unwrapped
        mode, generator = env.render_mode, env.np_random.bit_generator
        state, env.render_mode = generator.state, "rgb_array"
        if not has_screen():
            os.environ.setdefault("MUJOCO_GL", "egl")
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        try:
            return env.render()
        except NotImplementedError:
            return None
        except gym.error.DependencyNotInstalled:
            raise UsageError(
                'filming needs pygame. Install it with: pip install "pygame-ce"'
            ) from None
        except Exception as error:
            if not hasattr(env, "mujoco_renderer"):
                raise
            raise UsageError(
                f"MuJoCo cannot draw here ({error!s:.200}). Install EGL, on Debian with: apt-get"
                " install libegl1 libgl1-mesa-dri"
            ) from None
        finally:
            env.render_mode, generator.state = mode, state
