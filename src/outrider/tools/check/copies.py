"""Whether an environment repeats itself from a seed, and bears the copies that training makes."""

import time
from collections.abc import Iterator

import numpy as np

from outrider.envs.normalizers import refuse_normalizers
from outrider.envs.opening import open_envs
from outrider.envs.probing import SEED_IT, obstacle_to_replay, probe
from outrider.envs.task import Task
from outrider.envs.vector_refusals import refuse_vector
from outrider.errors import RunError, UsageError
from outrider.system.seeds import Seeds
from outrider.tools.check.playing import MAX_SECONDS, REPEATED_STEPS, Finding, Play, play_randomly


def judge_copies(task: Task, seeds: Seeds, num_envs: int, play: Play) -> Iterator[Finding]:
    """`play` is the random play of one copy, from these seeds."""
    if play.generators:
        yield Finding(
            "warning",
            f"it draws from the global generators ({', '.join(sorted(play.generators))}). Outrider"
            " seeds them for each copy, but others may not. Draw from self.np_random.",
        )
    began = time.monotonic()
    if not (repeats := _is_same(play, play_randomly(task, seeds, REPEATED_STEPS))):
        text = "the seed is ignored, or state outlives a copy, so runs will not repeat exactly."
        yield Finding("warning", f"{text} {SEED_IT}")
    if task.capabilities.is_vector:
        try:
            refuse_vector(task)
        except UsageError as error:
            yield Finding("problem", str(error))
        yield from [Finding("ok", "the same seed and actions give the same episodes.")] * repeats
        return
    is_quick = (time.monotonic() - began) * num_envs < MAX_SECONDS
    num_envs = task.size or num_envs
    try:
        refuse_normalizers(task)
        task, warnings = probe(task, num_envs)
        yield from (Finding("warning", text) for text in warnings if repeats or SEED_IT not in text)
        if repeats and not any(SEED_IT in text for text in warnings):
            yield _judge_memory(task, len(play.rewards))
        if task.copies == "independent" and num_envs > 1:
            if is_quick:  # or else the probe's two must do
                open_envs(task, num_envs, seeds).close()
            yield Finding("ok", f"{num_envs if is_quick else 2} copies can live side by side.")
    except (UsageError, RunError) as error:
        yield Finding("problem", str(error))


def _is_same(first: Play, second: Play) -> bool:
    pairs = zip(first.observations, second.observations, strict=False)
    same = all(np.array_equal(one[name], other[name]) for one, other in pairs for name in one)
    return same and all(a == b for a, b in zip(first.rewards, second.rewards, strict=False))


def _judge_memory(task: Task, steps: int) -> Finding:
    if task.is_users and (cause := obstacle_to_replay(task, steps // 2)):
        text = "A resume will restart its episodes. Keep what outlives an episode as plain data."
        return Finding("warning", f"{cause}. {text}")
    return Finding("ok", "the same seed and actions give the same episode.")
