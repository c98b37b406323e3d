"""Taking pictures of an environment without changing what happens in it."""

import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from outrider.envs.families.base import Env
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.spaces.fields import Field
from outrider.spaces.reading import as_array, part_of, read
from outrider.spaces.spaces import Spaces
from outrider.types import Array

MAX_FPS = 50  # what a GIF can show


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
        self._image = next((field for field in spaces.frames if field.kind == "image"), None)
        self._is_over = False
        self._size: tuple[int, int] | None = None
        self._last: Array = np.empty(0)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._shoot(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, _ = outcome = self.env.step(action)
        try:
            self._shoot(observation)
        except Exception:
            if not terminated:
                raise
            self.frames.append(self._last)  # a terminated state need not have a picture
        self._is_over |= bool(terminated or truncated)
        return outcome

    def fps(self, action_repeat: int) -> float:
        """At which a film plays in the task's own time."""
        return float(min(((self.metadata or {}).get("render_fps") or 10) / action_repeat, MAX_FPS))

    def _shoot(self, observation: Any) -> None:
        if self._is_over:
            return
        frame = self._render()
        if frame is None and self._image:
            frame = _as_frame(self._image, observation)
        if frame is None:
            raise UsageError(
                "the environment has nothing to film. Give it a render() that returns an RGB array."
            )
        picture = _as_picture(np.asarray(frame))
        self._size = self._size or picture.size  # a video has one size
        self._last = np.asarray(picture.resize(self._size, Image.Resampling.NEAREST))
        self.frames.append(self._last)

    def _render(self) -> Any:
        if not has_screen():
            os.environ.setdefault("MUJOCO_GL", "egl")
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        try:
            with _rendering(self.env.unwrapped):
                return _renderer(self.env).render()
        except NotImplementedError:
            return None
        except gym.error.DependencyNotInstalled:
            raise UsageError(
                'filming needs pygame. Install it with: pip install "pygame-ce"'
            ) from None
        except Exception as error:
            if not hasattr(self.env.unwrapped, "mujoco_renderer"):
                error.add_note(
                    """If render() needs its mode: --env-kwargs '{"render_mode": "rgb_array"}'"""
                )
                raise
            raise UsageError(
                f"MuJoCo cannot draw here ({error!s:.200}). Install EGL, on Debian with: apt-get"
                " install libegl1 libgl1-mesa-dri"
            ) from None


def with_cameras(task: Task) -> tuple[Task, list[Camera]]:
    """The list gains a camera for each environment that the new task makes."""
    cameras: list[Camera] = []

    def mount(env: Env) -> Env:
        cameras.append(Camera(env, task.spaces()))
        return cameras[-1]

    return replace(task, wrap=mount), cameras


@contextmanager
def _rendering(env: Any) -> Iterator[None]:
    """Some environments step differently in a render mode, and some draw random numbers in it."""
    mode, generator = env.render_mode, env.np_random
    env.np_random = deepcopy(generator)
    with suppress(AttributeError):  # a mode that is fixed
        env.render_mode = "rgb_array"
    try:
        yield
    finally:
        env.np_random = generator
        with suppress(AttributeError):
            env.render_mode = mode


def _renderer(env: Env) -> Env:
    """The outermost layer that draws. Gymnasium's own wrappers only check the mode."""
    while isinstance(env, gym.Wrapper) and type(env).render.__module__.startswith("gymnasium."):
        env = env.env
    return env


def _as_frame(field: Field, observation: Any) -> Array:
    """An image observation from 0 to 255. Of a stack, the newest frame."""
    planes = read(replace(field, casts=True), as_array(field, part_of(observation, field))[None])
    if field.is_invalid(planes) is not None:
        raise UsageError(field.complaint(planes[0]))
    newest = np.split(planes[0], field.declared[0])[-1] if len(field.declared) == 4 else planes[0]
    low, high = (0, field.peak) if field.dtype == np.uint8 else (newest.min(), newest.max())
    frame = np.moveaxis(newest if len(newest) == 3 else newest[-1:], 0, -1).astype(float)
    return np.asarray(255 * (frame - low) / (high - low or 1))


def _as_picture(frame: Array) -> Image.Image:
    if frame.ndim == 3 and len(frame) in (1, 3) and frame.shape[2] > 4:
        frame = np.moveaxis(frame, 0, -1)
    is_shaped = frame.ndim in (2, 3) and np.atleast_3d(frame).shape[2] in (1, 3, 4)
    if frame.dtype.kind not in "biuf" or not is_shaped:
        raise UsageError(f"render() gave {frame.dtype} of shape {frame.shape}. Return RGB pixels.")
    if frame.dtype.kind in "bf" and frame.max() <= 1:
        frame = frame * 255
    rgb = np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3))
    return Image.fromarray(rgb.clip(0, 255).astype(np.uint8))
