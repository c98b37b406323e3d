"""The archive: the best trajectory to each cell, at each level of reward collected."""

import math
from dataclasses import dataclass

import numpy as np

from outrider.envs.contract import concatenate, take
from outrider.explore.go_explore import trajectories
from outrider.explore.go_explore.cells import CellEncoder, as_rows
from outrider.explore.go_explore.trajectories import Trajectory
from outrider.types import Array, Arrays, State

LEVEL_DECAY = 0.4  # how often a level is picked, against the next higher one
ANY_LEVEL = 0.5  # the share of picks that ignore levels, or a small reward would hide a large one
MAX_LEVELS = 32
BY_POSITION = 0.4  # the share of picks that are among positions, while some of those are new
RARITY = 1.5  # a position's weight is 1 / visits ** RARITY
CANDIDATES = 128  # rare cells, among which one is picked
ALIKE = 0.1  # of the largest squared distance between them


@dataclass(slots=True)
class Cell:
    trajectory: Trajectory
    downscaled: Arrays
    seen: int = 1  # how many exploration episodes have visited it
    part: int = 0  # a position's code (negative), a motion's (positive), or 0 for a whole frame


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
        """Sample a level, favouring high ones, and then a cell that is rare and like few others.

        Moving enemies fill a room with similar cells, which would otherwise take most of the picks.
        """
        levels = sorted(self.levels, reverse=True)
        level = self.levels[levels[draw(rng, LEVEL_DECAY ** np.arange(len(levels)))]]
        cells = [*(self._highest() if rng.random() < ANY_LEVEL else level).values()]
        positions = [cell for cell in cells if cell.part < 0]
        weights = np.array([cell.seen for cell in positions], float) ** -RARITY
        if rng.random() < BY_POSITION * weights.max(initial=0):
            return positions[draw(rng, weights)]
        ranks = rng.exponential([cell.seen for cell in cells])  # a draw in proportion to 1 / seen
        cells = [cells[i] for i in ranks.argsort()[:CANDIDATES]]
        neighbours = _count_alike(as_rows(cell.downscaled for cell in cells))
        visits = np.array([cell.seen for cell in cells])
        return cells[draw(rng, (visits + 1.0) ** -0.5 / neighbours)]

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


def _count_alike(features: Array) -> Array:
    """Return how many rows are near each row, itself included."""
    spread = np.ptp(features, axis=0)
    scaled = (features - features.mean(axis=0, dtype=float)) / np.where(spread, spread, 1)
    products = scaled @ scaled.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    return np.asarray((distances <= ALIKE * distances.max()).sum(axis=1))


def draw(rng: np.random.Generator, weights: np.ndarray) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))
