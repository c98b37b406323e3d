"""The frames of one episode, and where they go: a file or a window."""

import errno
import itertools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import imageio_ffmpeg
import numpy as np
import torch
from PIL import Image, ImageDraw

from outrider.bonuses.base import Bonus
from outrider.errors import UsageError, require
from outrider.evaluation.camera import Camera, has_screen
from outrider.rollout.collector import Collector
from outrider.types import Array, Metrics

MIN_HEIGHT, PANEL_WIDTH, PANEL_STEPS = 320, 240, 100
COLOURS = {"value": "#6cb8ff", "bonus": "#ffb454"}
ENCODINGS = {  # the codec, its pixel format, and further options
    ".mp4": ("libx264", "yuv420p", "-movflags +faststart"),
    ".gif": ("gif", "pal8", "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse"),
}

Screen: TypeAlias = Callable[[Array], None]


def moments(
    collector: Collector, camera: Camera, reward_unit: float, bonus: Bonus | None
) -> Iterator[tuple[Array, Metrics]]:
    """Each frame of an episode, with the value there and the bonus for getting there."""
    collector.reset()
    arrival = {"bonus": 0.0} if bonus else {}
    while True:
        rollout = collector.collect()
        with torch.no_grad():
            scores = torch.as_tensor(bonus.score(rollout)).ravel().tolist() if bonus else []
        for t, value in enumerate(rollout.values[:, 0, 0].tolist()):
            yield camera.frames.popleft(), {"value": value * reward_unit, **arrival}
            arrival = {"bonus": scores[t] if rollout.has_next[t, 0] else 0.0} if bonus else {}
            if rollout.ended[t, 0]:
                yield camera.frames.popleft(), arrival
                return


def enlarge(frame: Array) -> Array:
    """By a whole factor, so that pixels stay sharp, and to the even sides that MP4 needs."""
    factor = math.ceil(MIN_HEIGHT / max(len(frame), frame.shape[1] // 2))
    frame = frame.repeat(factor, axis=0).repeat(factor, axis=1)
    return np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")


def with_panel(frame: Array, history: dict[str, list[float]]) -> Array:
    """The frame, and beside it a plot of each quantity's last steps."""
    panel = Image.new("RGB", (PANEL_WIDTH, len(frame)), "#14181f")
    draw, height = ImageDraw.Draw(panel), len(frame) / len(history)
    for i, (name, values) in enumerate(history.items()):
        low, high, colour = min(0, *values), max(0, *values), COLOURS[name]
        top, bottom = i * height + 36, (i + 1) * height - 12
        recent = np.array(values[-PANEL_STEPS:])
        xs = 12 + np.arange(len(recent)) * (PANEL_WIDTH - 24) / PANEL_STEPS
        ys = bottom - (recent - low) / (high - low or 1) * (bottom - top)
        draw.text((12, top - 26), f"{name} {values[-1]:.3g}", colour, font_size=16)
        draw.line([(12, bottom), (PANEL_WIDTH - 12, bottom)], "#39414d")
        draw.line(list(zip(xs.tolist(), ys.tolist(), strict=True)), colour, 2)
    return np.concatenate([frame, np.asarray(panel)], axis=1)


def pictures(film: Iterator[tuple[Array, Metrics]], overlay: bool) -> Iterator[Array]:
    history: dict[str, list[float]] = {}
    for frame, readings in film:
        for name, value in readings.items():
            history.setdefault(name, []).append(value)
        yield with_panel(enlarge(frame), history) if overlay else enlarge(frame)


def show(film: Iterator[Array], path: Path | None, title: str | None, fps: float) -> None:
    """Into a file, a window with that `title`, or both."""
    with ExitStack() as stack:
        screens = [stack.enter_context(window(title, fps))] if title else []
        size = (first := next(film)).shape[1::-1]
        screens += [stack.enter_context(video_file(path, size, fps))] if path else []
        for picture in itertools.chain([first], film):
            for screen in screens:
                screen(picture)


def refuse_unknown_format(path: Path) -> None:
    if path.suffix.lower() not in ENCODINGS:
        raise UsageError(f"cannot tell the format of the video {path}. End it in .mp4 or .gif.")


@contextmanager
def video_file(path: Path, size: tuple[int, ...], fps: float) -> Iterator[Screen]:
    """Frames stream through ffmpeg, rather than pile up here."""
    codec, pixels, more = ENCODINGS[path.suffix.lower()]
    options: dict[str, object] = {"quality": None, "macro_block_size": 1}
    options |= {"codec": codec, "pix_fmt_out": pixels, "output_params": more.split()}
    options["ffmpeg_log_level"] = "error"
    with closing(imageio_ffmpeg.write_frames(f"file:{path}", size, fps=fps, **options)) as writer:
        next(writer)

        def write(frame: Array) -> None:
            with suppress(OSError, StopIteration):  # reading it back tells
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
