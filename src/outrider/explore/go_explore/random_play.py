"""One exploration episode: random play from a cell, and the cells and rewards that it finds."""

import numpy as np

from outrider.explore.go_explore.archive import Archive, Cell, is_better
from outrider.explore.go_explore.search_env import SearchEnv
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
        self._visited = {id(cell)}

    def play(self, steps: int, repeat: float, max_steps: int, probes: bool) -> None:
        """Take `steps` steps, but no more than `max_steps` together with the probes."""
        env, limit = self.env, self.env.steps + max_steps
        actions = np.empty((steps, env.spaces.actions.width), np.float32)
        positions: list[Cell] = []
        for t in range(steps):
            repeats = t and self.rng.random() < repeat and env.can_take(actions[t - 1])
            collected, actions[t] = env.now.collected, actions[t - 1] if repeats else self._sample()
            if probes and (t + 1) % PROBE_INTERVAL == 0 and env.steps + 1 < limit:
                positions += self._probe_and_step(actions[: t + 1])
            else:
                env.step(actions[t])
            self._record(actions[: t + 1], is_rewarded=env.now.collected > collected)
            if env.now.is_over or env.steps == limit:
                break
        # The agent may be doomed at its last position, and no slower arrival could take that cell.
        for cell in positions[:-1]:
            found = cell.trajectory
            if self._visit(cell.position, found.collected, found.score, found.length):
                self.offers[self.archive.level(found.collected), cell.position] = cell

    def _sample(self) -> Array:
        mask = self.env.now.observation.get(MASK)
        return np.asarray(self.env.spaces.actions.sample(self.rng, 1, mask)[0])

    def _probe_and_step(self, actions: Array) -> list[Cell]:
        """Try a random action in place of the last one, and then go back and take that one.

        Return the cell of the agent's position, if the difference between the two shows it.
        """
        env, downscaled = self.env, self.cells.downscale(self.env.now.observation)
        fork = env.trajectory_here(self.start, actions[:-1].copy())
        other = env.step(self._sample()).observation
        env.go_to(fork)
        position = self.cells.position(env.step(actions[-1]).observation, other)
        return [Cell(fork, downscaled, position=position)] if position else []

    def _record(self, actions: Array, is_rewarded: bool) -> None:
        """Note the reward and the cell to which `actions` have just led."""
        now, here = self.env.now, None
        self.rewards.append(now.reward)
        if is_rewarded:
            here = self.env.trajectory_here(self.start, actions.copy())
            self.rewarded.append((here, now.terminated))
        if now.is_over:
            return
        self.downscaled.append(downscaled := self.cells.downscale(now.observation))
        code = self.cells.codes(downscaled)[0]
        if self._visit(code, now.collected, now.score, self.start.length + len(actions)):
            here = here or self.env.trajectory_here(self.start, actions.copy())
            self.offers[self.archive.level(now.collected), code] = Cell(here, downscaled)

    def _visit(self, code: int, collected: float, score: float, length: int) -> bool:
        """Count a visit to a cell, and return whether this is the best way there."""
        if (known := self.archive.at(collected, code)) and id(known) not in self._visited:
            known.seen += 1
            self._visited.add(id(known))
        rival = self.offers.get((self.archive.level(collected), code)) or known
        return rival is None or is_better(score, length, rival.trajectory)
