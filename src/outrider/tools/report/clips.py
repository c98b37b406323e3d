"""A report's videos: of the best agents, and of the best trajectories that scouting found."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from outrider.errors import UsageError
from outrider.experiment.saved import SavedRun
from outrider.experiment.tasks import open_task
from outrider.explore.go_explore.exploration import best_path_in
from outrider.explore.go_explore.search_env import SearchEnv
from outrider.system.seeds import Purpose, Seeds
from outrider.tools import video
from outrider.tools.report.history import Group, History
from outrider.types import Array

MAX_CLIPS, AGENT_FRAMES = 3, 400
TRAJECTORY_FRAMES = 1500  # a longer trajectory is sped up


def clips(groups: Sequence[Group], trust_code: bool) -> Iterator[tuple[Group, bytes, str]]:
    """Yield MP4s of the best groups, each with a caption. An empty one has the reason instead."""
    ranked = sorted(groups, key=lambda group: -group.best.final_return)
    chosen = []
    for aids in sorted({group.aids for group in groups}):  # aided runs are ranked apart
        chosen += [group for group in ranked if group.aids == aids][:MAX_CLIPS]
    for group in chosen:
        clip, caption = _clip(_record_agent, run := group.best, trust_code)
        name = group.name_of(run)
        stored = [p for p in run.directory.videos.glob("step-*.mp4") if p.stem[5:].isdecimal()]
        if not clip and stored:
            newest = max(stored, key=lambda path: path.stat().st_mtime)
            yield group, newest.read_bytes(), f"{name}, {newest.stem}"
        else:
            yield group, clip, f"{name} {caption}" if clip else caption
    for group in chosen:
        if group.config.scout.steps:
            run = max(group.runs, key=lambda r: r.column("scout/best_score").max(initial=-math.inf))
            yield group, *_clip(_record_trajectory, run, trust_code)


def _clip(record: Callable[[SavedRun, Path], str], run: History, trust: bool) -> tuple[bytes, str]:
    try:
        saved = SavedRun.open(run.directory.path, "latest", trust)
        with tempfile.TemporaryDirectory() as folder:
            caption = record(saved, file := Path(folder) / "clip.mp4")
            return file.read_bytes(), caption
    except Exception as error:  # the rest of the report does not need the environment
        return b"", str(error) if isinstance(error, UsageError) else repr(error)


def _record_agent(saved: SavedRun, file: Path) -> str:
    with saved.evaluator() as evaluator:
        video.record_video(evaluator, file, overlay=saved.overlay(), max_frames=AGENT_FRAMES)
    return f"at step {saved.checkpoint.step:,}"


def _record_trajectory(saved: SavedRun, file: Path) -> str:
    """Replay scouting's best trajectory from its seed into a video, and return a caption."""
    if (found := best_path_in(saved.checkpoint.trainer["scout"])) is None:
        raise UsageError("scouting has found no reward.")
    seed, actions, score = found
    task = open_task(saved.config, saved.code)
    wrap, recorders = video.frame_recording(task)
    env = SearchEnv(replace(task, wrap=wrap), Seeds(0, Purpose.PROBE), 0)

    def frames() -> Iterator[Array]:
        env.reset(seed)
        yield recorders[-1].frames.popleft()
        for row in actions:
            if not env.now.is_over:
                env.step(row)
                yield recorders[-1].frames.popleft()

    with closing(env.backend), env.backend.guard.private_generators():
        chosen = itertools.islice(frames(), 0, None, math.ceil(len(actions) / TRAJECTORY_FRAMES))
        video.write_video(map(video.enlarge, chosen), file, recorders[-1].fps)
    if env.now.score != score:
        raise UsageError("the best trajectory does not repeat from its seed.")
    result = f"{score:.6g} in {len(actions):,} steps"
    return f"The best scouted trajectory: {result}. This is not the agent."
