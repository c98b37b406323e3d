"""The archive: the best trajectory to each cell, at each level of reward collected."""

import math
from dataclasses import dataclass

import numpy as np

from outrider.envs.contract import concatenate, take
from outrider.explore.go_explore import trajectories
from outrider.explore.go_explore.cells import CellEncoder
from outrider.explore.go_explore.trajectories import Trajectory
from outrider.types import Arrays, State

LEVEL_DECAY = 0.4  # how often a level is picked, against the next higher one
ANY_LEVEL = 0.5  # the share of picks that ignore levels, or a small reward would hide a large one
MAX_LEVELS = 32
SHARES = {-1: 0.5, 1: 0.35, 0: 0.15}  # of the picks: positions, changes and whole observations
RARITY = 1.5  # a cell's weight is 1 / visits ** RARITY


@dataclass(slots=True)
class Cell:
    trajectory: Trajectory
    downscaled: Arrays
    seen: int = 1  # how many exploration episodes have visited it
    part: int = 0  # the code of a position or a change. With 0, it stands for all that is seen


class Archive:
    """A coarse picture does not show what the agent carries, so its reward is part of a cell."""

    def __init__(self, cells: CellEncoder, capacity: int) -> None:
        self.cells, self.capacity = cells, capacity
        self.levels: dict[float, dict[int, Cell]] = {}
        self.bin = 0.0  # the width of a level, once there are too many levels to keep apart

    def __len__(self) -> int:
        return sum(map(len, self.levels.values()))

    def level(self, collected: float) -> float:
        return math.ceil(collected / self.bin) if self.bin else collected

    def at(self, collected: float, code: int) -> Cell | None:
        return self.levels.get(self.level(collected), {}).get(code)

    def offer(self, code: int, cell: Cell) -> bool:
        """Keep the higher score, or else the fewer steps. Return whether the cell is new."""
        level = self.levels.setdefault(self.level(cell.trajectory.collected), {})
        known = level.setdefault(code, cell)
        if is_better(cell.trajectory.score, cell.trajectory.length, known.trajectory):
            known.trajectory, known.downscaled = cell.trajectory, cell.downscaled
        return known is cell

    def pick(self, rng: np.random.Generator) -> Cell:
        """Sample a level, favouring high ones, and then a cell that is rare.

        Moving enemies make new pictures without end, so each kind of cell has a share of the picks.
        That shrinks as its rarest cell is visited.
        """
        levels = sorted(self.levels, reverse=True)
        level = self.levels[levels[draw(rng, LEVEL_DECAY ** np.arange(len(levels)))]]
        cells = [*(self._highest() if rng.random() < ANY_LEVEL else level).values()]
        weights = np.array([cell.seen for cell in cells], float) ** -RARITY
        signs = np.sign([cell.part for cell in cells])
        for sign, share in SHARES.items():
            if (kind := signs == sign).any():
                weights[kind] *= share * weights[kind].max() / weights[kind].sum()
        return cells[draw(rng, weights)]

    def _highest(self) -> dict[int, Cell]:
        """Return each code's cell at the highest level that has reached it."""
        highest: dict[int, Cell] = {}
        for level in sorted(self.levels):
            highest |= self.levels[level]
        return highest

    def drop(self, cell: Cell) -> None:
        self.refill([other for other in self.all() if other is not cell])

    def bound(self) -> None:
        """Merge levels if there are too many.

        Of too many cells, drop first those that a higher level has too, and then the lowest levels.
        """
        if len(self.levels) > MAX_LEVELS:
            self.bin = max(cell.trajectory.collected for cell in self.all()) / (MAX_LEVELS // 2)
            self.refill(self.all())
        if len(self) > self.capacity:
            order = sorted(self.all(), key=lambda cell: (-cell.trajectory.collected, cell.seen))
            highest = {*map(id, self._highest().values())}
            order.sort(key=lambda cell: id(cell) not in highest)
            self.refill(order[: math.ceil(0.9 * self.capacity)])

    def refill(self, cells: list[Cell]) -> None:
        """Rebuild the archive from these cells, with the present codes and levels."""
        self.levels = {}
        for cell in cells:
            self.offer(cell.part or self.cells.codes(cell.downscaled)[0], cell)

    def all(self) -> list[Cell]:
        return [cell for level in self.levels.values() for cell in level.values()]

    def state_dict(self) -> State:
        cells = self.all()
        return {
            "cells": self.cells.state_dict(),
            "bin": self.bin,
            "ways": trajectories.pack([cell.trajectory for cell in cells]),
            "sketches": concatenate([cell.downscaled for cell in cells]),
            "seen": np.array([cell.seen for cell in cells], np.int64),
            "parts": np.array([cell.part for cell in cells], np.int64),
        }

    def load_state_dict(self, state: State) -> None:
        self.cells.load_state_dict(state["cells"])
        self.bin = state["bin"]
        ways, numbers = trajectories.unpack(state["ways"]), (state["seen"], state["parts"])
        sketches = [take(state["sketches"], np.array([i])) for i in range(len(ways))]
        self.refill([*map(Cell, ways, sketches, *(each.tolist() for each in numbers))])


def is_better(score: float, length: int, than: Trajectory) -> bool:
    return (score, -length) > (than.score, -than.length)


def draw(rng: np.random.Generator, weights: np.ndarray) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))
