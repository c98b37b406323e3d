"""A film of the best path that scouting found, played again from its seed."""

import itertools
import math
from collections.abc import Iterator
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
from outrider.types import Array

MAX_FRAMES = 1500  # a longer path is sped up


def film_best_path(saved: SavedRun, file: Path) -> str:
    """Gives a caption."""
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
        fps = recorders[-1].fps(task.family.action_repeat)
        chosen = itertools.islice(frames(), 0, None, math.ceil(len(actions) / MAX_FRAMES))
        video.show(map(video.enlarge, chosen), file, None, fps)
    if env.now.score != score:
        raise UsageError("the best path does not repeat from its seed.")
    return f"The best scouted path: {score:.6g} in {len(actions):,} steps. This is not the agent."
