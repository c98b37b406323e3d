"""The archive: the best way to each cell, at each level of gains."""

import math
from dataclasses import dataclass

import numpy as np

from outrider.envs.contract import concatenate, take
from outrider.scouting import ways
from outrider.scouting.cells import Cells, looks_of
from outrider.scouting.ways import Way
from outrider.types import Array, Arrays, State

LEADERS = 0.6  # how often a level is picked, against the next higher one
MAX_LEVELS = 32
CANDIDATES = 128  # cells of a level, among which one is picked
ALIKE = 0.1  # of the largest squared distance between them


@dataclass(slots=True)
class Cell:
    way: Way
    sketch: Arrays
    seen: int = 1  # by how many tries


class Archive:
    """A coarse picture does not show what the agent carries, so gains are part of the cell."""

    def __init__(self, cells: Cells, capacity: int) -> None:
        self.cells, self.capacity = cells, capacity
        self.levels: dict[float, dict[int, Cell]] = {}
        self.bin = 0.0  # of gains, once there are too many levels to keep apart

    def __len__(self) -> int:
        return sum(map(len, self.levels.values()))

    def level(self, gains: float) -> float:
        return math.ceil(gains / self.bin) if self.bin else gains

    def at(self, gains: float, code: int) -> Cell | None:
        return self.levels.get(self.level(gains), {}).get(code)

    def offer(self, code: int, cell: Cell) -> bool:
        """Keep the way with the highest score, and then the fewest steps. True for a new cell."""
        held = self.levels.setdefault(self.level(cell.way.gains), {}).setdefault(code, cell)
        if is_better(cell.way.score, cell.way.length, held.way):
            held.way, held.sketch = cell.way, cell.sketch
        return held is cell

    def pick(self, rng: np.random.Generator) -> Cell:
        """A level, favouring the leaders, and then a cell that is seldom seen and like few others.

        A place in which things move has many times the cells of a still one, and no more to find.
        """
        levels = sorted(self.levels, reverse=True)
        cells = [*self.levels[levels[draw(rng, LEADERS ** np.arange(len(levels)))]].values()]
        cells = [cells[i] for i in rng.permutation(len(cells))[:CANDIDATES]]
        crowds = _count_alike(looks_of(each.sketch for each in cells))
        return cells[draw(rng, (np.array([each.seen for each in cells]) + 1.0) ** -0.5 / crowds)]

    def drop(self, cell: Cell) -> None:
        self.refill([each for each in self.all() if each is not cell])

    def bound(self) -> None:
        """Bin the gains if there are too many levels, and drop the most seen of too many cells."""
        if len(self.levels) > MAX_LEVELS:
            self.bin = max(each.way.gains for each in self.all()) / (MAX_LEVELS // 2)
            self.refill(self.all())
        if len(self) > self.capacity:
            order = sorted(self.all(), key=lambda each: (each.seen, -each.way.gains))
            self.refill(order[: math.ceil(0.9 * self.capacity)])

    def refill(self, cells: list[Cell]) -> None:
        """Hold just these, by the codes and levels of now."""
        self.levels = {}
        for cell in cells:
            self.offer(self.cells.codes(cell.sketch)[0], cell)

    def all(self) -> list[Cell]:
        return [cell for level in self.levels.values() for cell in level.values()]

    def state_dict(self) -> State:
        cells = self.all()
        return {
            "cells": self.cells.state_dict(),
            "bin": self.bin,
            "ways": ways.pack([each.way for each in cells]),
            "sketches": concatenate([each.sketch for each in cells]),
            "seen": np.array([each.seen for each in cells], np.int64),
        }

    def load_state_dict(self, state: State) -> None:
        self.cells.load_state_dict(state["cells"])
        self.bin, pairs = state["bin"], zip(ways.unpack(state["ways"]), state["seen"], strict=True)
        sketches = (take(state["sketches"], np.array([i])) for i in range(len(state["seen"])))
        self.refill([Cell(way, next(sketches), int(seen)) for way, seen in pairs])


def is_better(score: float, length: int, than: Way) -> bool:
    return (score, -length) > (than.score, -than.length)


def _count_alike(looks: Array) -> Array:
    """For each row, how many are near it. Itself is one."""
    spread = np.ptp(looks, axis=0)
    scaled = (looks - looks.mean(axis=0, dtype=float)) / np.where(spread, spread, 1)
    products = scaled @ scaled.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    return np.asarray((distances <= ALIKE * distances.max()).sum(axis=1))


def draw(rng: np.random.Generator, weights: np.ndarray) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))
