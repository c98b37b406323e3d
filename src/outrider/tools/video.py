"""Recording a video of one episode, into a file or a window."""

import errno
import itertools
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import torch
from PIL import Image, ImageDraw

from outrider.envs.families.base import Env
from outrider.envs.finding import on_gymnasium
from outrider.envs.task import Task
from outrider.errors import UsageError, require
from outrider.evaluation.evaluator import Evaluator
from outrider.experiment.arguments import path_for
from outrider.explore.bonuses.base import Bonus
from outrider.rollout.collector import Collector
from outrider.spaces.fields import Field
from outrider.spaces.reading import as_array, part_of, read
from outrider.types import Array, PathLike

MAX_FPS = 50  # the most that a GIF can show
MIN_HEIGHT, PANEL_WIDTH, PANEL_STEPS = 320, 240, 100
COLOURS = {"value": "#6cb8ff", "bonus": "#ffb454"}
ENCODINGS = {  # the codec, its pixel format, and further options
    ".mp4": ("libx264", "yuv420p", "-movflags +faststart"),
    ".gif": ("gif", "pal8", "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse"),
}

Plots: TypeAlias = dict[str, list[float]]
Screen: TypeAlias = Callable[[Array], None]


def record_video(
    evaluator: Evaluator,
    path: Path | None,
    in_window: bool = False,
    overlay: tuple[float, Bonus | None] | None = None,
    max_frames: int | None = None,
) -> None:
    """Record one episode. `overlay` holds the reward's unit, and any bonus to plot."""
    task = on_gymnasium(evaluator.task)
    wrap, recorders = frame_recording(task)
    reward_unit, bonus = overlay or (1, None)
    with evaluator.wrapped(wrap) as collector:
        steps = itertools.islice(_play(collector, recorders[-1], reward_unit, bonus), max_frames)
        frames = (with_plots(enlarge(frame), plots if overlay else {}) for frame, plots in steps)
        write_video(frames, path, recorders[-1].fps, task.family.id if in_window else None)


def frame_recording(task: Task) -> tuple[Callable[[Env], Env], list["FrameRecorder"]]:
    """Return a wrapper for the task's environments, and a list of all that it has made."""
    recorders: list[FrameRecorder] = []

    def wrap(env: Env) -> Env:
        recorders.append(FrameRecorder(env, task))
        return recorders[-1]

    return wrap, recorders


def has_screen() -> bool:
    named = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))
    return sys.platform != "linux" or named


class FrameRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps each frame of the first episode in `frames`, without changing what happens in it.

    An environment that cannot render is recorded through its image observation.
    """

    def __init__(self, env: Env, task: Task) -> None:
        super().__init__(env)
        self.frames: deque[Array] = deque()
        fps = (self.metadata or {}).get("render_fps") or 10
        self.fps = float(min(fps / task.family.action_repeat, MAX_FPS))  # real time
        self._image = next((part for part in task.spaces().frames if part.kind == "image"), None)
        self._is_over = False
        self._last: Array | None = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._capture(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, _ = outcome = self.env.step(action)
        try:
            self._capture(observation)
        except Exception:
            if not terminated or self._last is None:
                raise
            self.frames.append(self._last)  # a terminated state need not have a frame
        self._is_over |= bool(terminated or truncated)
        return outcome

    def _capture(self, observation: Any) -> None:
        if self._is_over:
            return
        frame = self._render()
        if frame is None and self._image:
            frame = _as_frame(self._image, observation)
        if frame is None:
            raise UsageError(
                "the environment has nothing to record. Give it a render() that returns RGB pixels."
            )
        image = _as_image(np.asarray(frame))
        if self._last is not None:  # a video has one size
            image = image.resize(self._last.shape[1::-1], Image.Resampling.NEAREST)
        self._last = np.asarray(image)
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
                'a video needs pygame. Install it with: pip install "pygame-ce"'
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


@contextmanager
def _rendering(env: Any) -> Iterator[None]:
    """Set the render mode briefly, since it may change the steps or draw random numbers."""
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
    """Return the outermost layer that renders. Gymnasium's own wrappers only check the mode."""
    while isinstance(env, gym.Wrapper) and type(env).render.__module__.startswith("gymnasium."):
        env = env.env
    return env


def _as_frame(field: Field, observation: Any) -> Array:
    """Return an image observation scaled from 0 to 255. Of a stack, it is the newest frame."""
    planes = read(replace(field, casts=True), as_array(field, part_of(observation, field))[None])
    if field.is_invalid(planes) is not None:
        raise UsageError(field.complaint(planes[0]))
    newest = np.split(planes[0], field.declared[0])[-1] if len(field.declared) == 4 else planes[0]
    low, high = (0, field.peak) if field.dtype == np.uint8 else (newest.min(), newest.max())
    frame = np.moveaxis(newest if len(newest) == 3 else newest[-1:], 0, -1).astype(float)
    return np.asarray(255 * (frame - low) / (high - low or 1))


def _as_image(frame: Array) -> Image.Image:
    if frame.ndim == 3 and len(frame) in (1, 3) and frame.shape[2] > 4:
        frame = np.moveaxis(frame, 0, -1)
    is_shaped = frame.ndim in (2, 3) and np.atleast_3d(frame).shape[2] in (1, 3, 4)
    if frame.dtype.kind not in "biuf" or not is_shaped:
        raise UsageError(f"render() gave {frame.dtype} of shape {frame.shape}. Return RGB pixels.")
    if frame.dtype.kind in "bf" and frame.max() <= 1:
        frame = frame * 255
    rgb = np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3))
    return Image.fromarray(rgb.clip(0, 255).astype(np.uint8))


def _play(
    collector: Collector, recorder: FrameRecorder, reward_unit: float, bonus: Bonus | None
) -> Iterator[tuple[Array, Plots]]:
    """Yield each frame of an episode, with the values and the bonuses up to it."""
    collector.reset()
    plots: Plots = {"value": [], "bonus": [0.0]} if bonus else {"value": []}
    while True:
        rollout = collector.collect()
        with torch.no_grad():
            scores = torch.as_tensor(bonus.score(rollout)).ravel().tolist() if bonus else []
        for t, value in enumerate(rollout.values[:, 0, 0].tolist()):
            plots["value"].append(value * reward_unit)
            yield recorder.frames.popleft(), plots
            if bonus:
                plots["bonus"].append(scores[t] if rollout.has_next[t, 0] else 0.0)
            if rollout.ended[t, 0]:
                yield recorder.frames.popleft(), plots
                return


def enlarge(frame: Array) -> Array:
    """Scale up by a whole factor, so that pixels stay sharp, and pad to the even sides of MP4."""
    factor = math.ceil(MIN_HEIGHT / max(len(frame), frame.shape[1] // 2))
    frame = frame.repeat(factor, axis=0).repeat(factor, axis=1)
    return np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")


def with_plots(frame: Array, plots: Plots) -> Array:
    """Return the frame, and beside it a plot of each quantity's latest steps."""
    if not plots:
        return frame
    panel = Image.new("RGB", (PANEL_WIDTH, len(frame)), "#14181f")
    draw, height = ImageDraw.Draw(panel), len(frame) / len(plots)
    for i, (name, values) in enumerate(plots.items()):
        low, high, colour = min(0, *values), max(0, *values), COLOURS[name]
        top, bottom = i * height + 36, (i + 1) * height - 12
        recent = np.array(values[-PANEL_STEPS:])
        xs = 12 + np.arange(len(recent)) * (PANEL_WIDTH - 24) / PANEL_STEPS
        ys = bottom - (recent - low) / (high - low or 1) * (bottom - top)
        draw.text((12, top - 26), f"{name} {values[-1]:.3g}", colour, font_size=16)
        draw.line([(12, bottom), (PANEL_WIDTH - 12, bottom)], "#39414d")
        draw.line(list(zip(xs.tolist(), ys.tolist(), strict=True)), colour, 2)
    return np.concatenate([frame, np.asarray(panel)], axis=1)


def write_video(
    frames: Iterator[Array], path: Path | None, fps: float, title: str | None = None
) -> None:
    """Send frames to a file, to a window with this `title`, or to both."""
    with ExitStack() as stack:
        screens = [stack.enter_context(window(title, fps))] if title else []
        size = (first := next(frames)).shape[1::-1]
        screens += [stack.enter_context(video_file(path, size, fps))] if path else []
        for frame in itertools.chain([first], frames):
            for screen in screens:
                screen(frame)


def video_path(given: PathLike) -> Path:
    """Return the path of a video, and refuse one whose suffix names no format."""
    if (path := path_for("video", given)).suffix.lower() not in ENCODINGS:
        raise UsageError(f"cannot tell the format of the video {path}. End it in .mp4 or .gif.")
    return path


@contextmanager
def video_file(path: Path, size: tuple[int, ...], fps: float) -> Iterator[Screen]:
    """Yield a function that streams a frame to ffmpeg."""
    codec, pixels, more = ENCODINGS[path.suffix.lower()]
    options: dict[str, object] = {"quality": None, "macro_block_size": 1}
    options |= {"codec": codec, "pix_fmt_out": pixels, "output_params": more.split()}
    options["ffmpeg_log_level"] = "error"
    with closing(imageio_ffmpeg.write_frames(f"file:{path}", size, fps=fps, **options)) as writer:
        next(writer)

        def write(frame: Array) -> None:
            with suppress(OSError, StopIteration):  # a failure shows when the file is read back
                writer.send(frame.tobytes())

        yield write
    try:
        imageio_ffmpeg.count_frames_and_secs(f"file:{path}")
    except RuntimeError:
        raise OSError(errno.EIO, "ffmpeg failed") from None


@contextmanager
def window(title: str, fps: float) -> Iterator[Screen]:
    pygame = require("pygame", "pygame-ce", "--render")
    if not (has_screen() or os.environ.get("SDL_VIDEODRIVER", "dummy") != "dummy"):
        raise UsageError("--render needs a screen, and DISPLAY is not set. Use --video FILE.mp4.")
    clock = pygame.time.Clock()

    def draw(frame: Array) -> None:
        if not pygame.display.get_surface():
            pygame.display.set_mode(frame.shape[1::-1])
            pygame.display.set_caption(title)
        if pygame.event.get(pygame.QUIT):
            raise KeyboardInterrupt
        pygame.surfarray.blit_array(pygame.display.get_surface(), frame.swapaxes(0, 1))
        pygame.display.flip()
        clock.tick(fps)

    try:
        yield draw
    finally:
        pygame.display.quit()
