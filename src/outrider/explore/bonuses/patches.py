"""Counts of what appears in each patch of a picture, after Martin et al. 2017."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from outrider.errors import UsageError
from outrider.explore.bonuses.base import BuiltInBonus
from outrider.explore.bonuses.settings import BonusSettings
from outrider.explore.scenes import MAX_SCENES, SHADES, SIDE, Scenes, shades_of
from outrider.learn.engine import Engine
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array, Metrics, State

MAX_LEVEL = 16
NEW_SCENE = 0.08  # the share of patches
PRIOR = 10  # added to each count, so that a glitch is worth little more than a rare place
MAX_EVENTS = 8  # a step with more, such as into another room, is paid for this many
COUNTS, SLOTS = 2**20 - 3, 2**16 - 15  # primes: the sizes of a run's table and of an episode's


class Patches(BuiltInBonus):
    """An event is a patch that takes a new shade. Its first time in an episode pays 1 / √(N + 10).

    N counts the event in the run. An enemy makes the same few events wherever the agent is, so it
    soon pays little. Events are counted apart in each scene, and after each number of rewards,
    since a key makes old places worth another visit (Choi et al. 2019).
    """

    is_positive = False

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        images = [field for field in self.fields if field.kind == "image"]
        if not images or images[0].dtype != np.uint8:
            raise UsageError(
                "the bonus patches needs an image of bytes, and this task has none, or one so dim"
                " that it is read as floats. Use --bonus tiling."
            )
        self.image = images[0]
        self.scenes = Scenes(NEW_SCENE)
        self.counts = np.zeros(COUNTS, np.float32)
        self.levels = np.zeros(0, int)  # the rewards so far in each environment's game
        self.visited = np.zeros((0, SLOTS), bool)  # the events in each environment's episode

    def score(self, rollout: Rollout) -> Tensor:
        (shades, scenes), count = self._read(rollout), rollout.shape[1]
        scores = np.zeros(rollout.shape)
        if len(self.levels) != count:
            self.levels, self.visited = np.zeros(count, int), np.zeros((count, SLOTS), bool)
        for t, after in enumerate(rollout.next_stacks[..., -1]):
            self.visited[rollout.starts[t]], self.levels[rollout.starts[t]] = False, 0
            self.levels = np.minimum(self.levels + (rollout.rewards[t] > 0), MAX_LEVEL)
            envs, patches = np.nonzero(shades[after] != shades[rollout.stacks[t, :, -1]])
            context = (self.levels * MAX_SCENES + scenes[after])[envs]
            events = (context * SIDE**2 + patches) * (SHADES + 1) + shades[after[envs], patches]
            scores[t] = self._pay(envs, events)
            self.visited[rollout.terminated[t]] = False  # also at a lost life, unlike the level
        return torch.from_numpy(scores)

    def _pay(self, envs: Array, events: Array) -> Array:
        """Count one step's events, and return each environment's bonus."""
        np.add.at(self.counts, events % COUNTS, 1)
        is_first = ~self.visited[envs, events % SLOTS]
        self.visited[envs, events % SLOTS] = True
        envs, worth = envs[is_first], (self.counts[events[is_first] % COUNTS] + PRIOR) ** -0.5
        total, number = (np.bincount(envs, each, len(self.levels)) for each in (worth, None))
        return np.asarray(total / np.maximum(number / MAX_EVENTS, 1))

    def _read(self, rollout: Rollout) -> tuple[Array, Array]:
        """Return the shades of the frames in the pool, as [frames, patches], and their scenes."""
        shades, numbers = [], np.arange(len(rollout.pool))
        for start in range(0, len(numbers), self.slice_size):
            frames = rollout.pool.frames(numbers[start : start + self.slice_size])[self.image.name]
            means = functional.adaptive_avg_pool2d(frames.cpu().float(), SIDE).numpy()
            shades.append(shades_of(means, self.image.peak))
        return np.concatenate(shades), np.concatenate([*map(self.scenes, shades)])

    def metrics(self) -> Metrics:
        return {"scenes": len(self.scenes.firsts)}

    def get_extra_state(self) -> State:
        tables = {"counts": self.counts.copy(), "visited": np.packbits(self.visited, axis=1)}
        return {"scenes": self.scenes.firsts, "levels": self.levels.copy(), **tables}

    def set_extra_state(self, state: State) -> None:
        self.scenes.firsts, self.levels = state["scenes"].copy(), state["levels"].copy()
        self.counts = state["counts"].copy()
        self.visited = np.unpackbits(state["visited"], axis=1, count=SLOTS).astype(bool)
