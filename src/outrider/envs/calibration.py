"""Choosing how to read a user's task, where its spaces alone would lose a signal."""

from collections import Counter
from contextlib import closing

import numpy as np

from outrider.envs.action_scale import with_action_scale
from outrider.envs.contract import concatenate
from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.envs.trials import trial
from outrider.spaces.fields import MASK, Field, Reading
from outrider.spaces.trees import dig
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays, Progress, Warn

EPISODES, STEPS = 16, 64  # of random play: one step in each episode, and more in the last
ENVS, MAX_NUMBERS = 4, 2**20  # the rows of a vector, and the largest field, that are looked at
DIM = 8  # an image is dim if its values stay this many times below its bound
LEVELS = 2**10  # float32 must tell this many values apart within a number's range
LARGE = 2**20  # from here on, a number that has not moved yet is given an offset too
MIN_TEXTS = 8  # fewer cannot show whether words recur


def calibrated(task: Task, report: Progress, warn: Warn) -> Task:
    """Return the task with the action scale and the readings that a little random play suggests."""
    task = with_action_scale(task, report, warn)
    fields = [field for field in task.spaces().frames if field.kind in ("vector", "image", "text")]
    fields = [field for field in fields if 0 < np.prod(field.shape) <= MAX_NUMBERS]
    if not task.is_calibrated or task.given_stack > 1 or not fields:
        return task
    wide: dict[str, Reading] = {f.name: {"dtype": "float64"} for f in fields if f.dtype.kind == "f"}
    seen: Arrays = {}
    with trial("see how to read observations", warn):
        seen = _sample(task.reading(wide), fields)
    return task.reading({f.name: _reading(task, f, seen[f.name]) for f in fields if seen})


def _sample(task: Task, fields: list[Field]) -> Arrays:
    """Return the observations of random play, or none if they all come as float32 anyway."""
    seeds, count = Seeds(0, Purpose.PROBE), task.size or 1
    rng = seeds.generator()

    def kept(observations: Arrays) -> Arrays:
        return {field.name: observations[field.name][:ENVS].copy() for field in fields}

    with closing(open_envs(task, count, seeds)) as envs:
        first = envs.reset()
        if not any(_may_be_misread(task, field, first[field.name]) for field in fields):
            return {}
        seen = [kept(first)]
        for t in range(EPISODES + STEPS):
            actions = envs.spaces.actions.sample(rng, count, envs.observations.get(MASK))
            seen.append(kept(envs.step(actions)[0].observations))
            if t < EPISODES // count:
                seen.append(kept(envs.reset()))
    return concatenate(seen)


def _may_be_misread(task: Task, field: Field, first: Array) -> bool:
    if field.dtype.kind != "f":
        return field.kind == "text" or field.peak >= DIM
    is_wide = dig(task.observation_space, field.path).dtype.itemsize > 4
    return bool(is_wide or np.abs(first).max(initial=0) >= LARGE)


def _reading(task: Task, field: Field, seen: Array) -> Reading:
    if field.kind == "text":
        has_room = field.shape[0] >= dig(task.observation_space, field.path).max_length
        return {"split": "characters"} if has_room and _has_new_words(seen) else {}
    if field.dtype == np.uint8:
        # As floats they are standardised, by statistics that follow a channel if it brightens.
        return {"dtype": "float32", "peak": 1} if _is_dim(seen, field.peak) else {}
    size, spread = np.abs(seen[0]), np.ptp(seen, axis=0)
    is_lost = (spread < LEVELS * np.finfo(np.float32).eps * size) & ((spread > 0) | (size >= LARGE))
    is_lost &= (seen != seen.astype(np.float32)).any(axis=0) | (size >= LARGE)
    return {"offset": np.where(is_lost, seen[0], 0)} if is_lost.any() else {}


def _is_dim(images: Array, peak: int) -> bool:
    """Return whether the faintest channel in use would be close to 0 once divided by `peak`."""
    brightest = images.reshape(*images.shape[:2], -1).max(axis=(0, 2)).tolist()
    return bool(DIM * min(filter(None, brightest), default=1) <= peak)


def _has_new_words(texts: Array) -> bool:
    """Return whether many texts have a word that no other has, as in a code or a map of letters."""
    distinct = np.unique(texts, axis=0).tolist()
    counts = Counter(token for text in distinct for token in set(text))
    with_own_word = sum(any(counts[token] == 1 for token in text) for text in distinct)
    return len(distinct) >= MIN_TEXTS and 2 * with_own_word >= len(distinct)
