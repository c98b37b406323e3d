"""One exploration episode: random play from a cell, and the cells and rewards that it finds."""

from functools import cache

import numpy as np

from outrider.explore.go_explore.archive import Archive, Cell, is_better
from outrider.explore.go_explore.search_env import SearchEnv, SearchStep
from outrider.explore.go_explore.trajectories import Trajectory
from outrider.spaces.fields import MASK
from outrider.types import Array, Arrays

PROBE_INTERVAL = 4  # steps from one look for the agent in a picture to the next


class RandomPlay:
    """Begins where `env` is, which is at `cell`. It counts its visits, but archives nothing."""

    def __init__(
        self, env: SearchEnv, archive: Archive, cell: Cell, rng: np.random.Generator
    ) -> None:
        self.env, self.archive, self.cells, self.rng = env, archive, archive.cells, rng
        self.start = cell.trajectory
        self.rewards: list[float] = []
        self.downscaled: list[Arrays] = []  # what each step showed
        self.rewarded: list[tuple[Trajectory, bool]] = []  # to each reward, and if that terminates
        self.offers: dict[tuple[float, int], Cell] = {}  # by level and code
        self._waiting: dict[tuple[float, int], Cell] = {}  # until the agent shows control again
        self._visited = {id(cell)}

    def play(self, steps: int, repeat: float, max_steps: int, probes: bool) -> None:
        """Take `steps` steps, but no more than `max_steps` together with the probes."""
        env, limit = self.env, self.env.steps + max_steps
        actions = np.empty((steps, env.spaces.actions.width), np.float32)
        for t in range(steps):
            repeats = t and self.rng.random() < repeat and env.can_take(actions[t - 1])
            before, actions[t] = env.now, actions[t - 1] if repeats else self._sample()
            is_due = probes and (t + 1) % PROBE_INTERVAL == 0 and env.steps + 1 < limit
            other = self._probe(actions[t]) if is_due else None
            env.step(actions[t])
            self._record(actions[: t + 1], before, other)
            if env.now.is_over or env.steps == limit:
                break

    def _sample(self) -> Array:
        mask = self.env.now.observation.get(MASK)
        return np.asarray(self.env.spaces.actions.sample(self.rng, 1, mask)[0])

    def _probe(self, action: Array) -> Arrays | None:
        """Return what a random action would show, unless that is the one about to be taken."""
        other = self._sample()
        return None if np.array_equal(other, action) else self.env.peek(other)

    def _record(self, actions: Array, before: SearchStep, other: Arrays | None) -> None:
        """Note the reward and the cells to which `actions` have just led."""
        now, length = self.env.now, self.start.length + len(actions)
        here = cache(lambda: self.env.trajectory_here(self.start, actions.copy()))
        self.rewards.append(now.reward)
        if now.collected > before.collected:
            self.rewarded.append((here(), now.terminated))
        if now.is_over:
            return
        self.downscaled.append(downscaled := self.cells.downscale(now.observation))
        level, code = self.archive.level(now.collected), self.cells.codes(downscaled)[0]
        if self._visit(code, length):
            self.offers[level, code] = Cell(here(), downscaled)
        if not self.cells.pictures:
            return
        scene = self.cells.scene(downscaled)
        for motion in self.cells.motions(scene, before.observation, now.observation):
            if self._visit(motion, length):
                self.offers[level, motion] = Cell(here(), downscaled, part=motion)
        if position := other and self.cells.position(scene, now.observation, other):
            # The agent may be about to die, so a position is kept only if a later one is found.
            self.offers, self._waiting = self.offers | self._waiting, {}
            if self._visit(position, length):
                self._waiting[level, position] = Cell(here(), downscaled, part=position)

    def _visit(self, code: int, length: int) -> bool:
        """Count a visit to a cell, and return whether this is the best way there."""
        collected, score = self.env.now.collected, self.env.now.score
        if (known := self.archive.at(collected, code)) and id(known) not in self._visited:
            known.seen += 1
            self._visited.add(id(known))
        rival = self.offers.get((self.archive.level(collected), code)) or known
        return rival is None or is_better(score, length, rival.trajectory)
