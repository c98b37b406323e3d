"""Two small tasks on which exploration decides everything, for tests and teaching."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.core.types import Array

Outcome = tuple[Any, float, bool, bool, dict[str, Any]]


class DeepChain(gym.Env[Any, Any]):
    """A combination lock. At each link one action goes on, and the other goes back to the start.

    Only the far end pays. With 24 links, random play gets there in one episode of a million.
    """

    def __init__(self, links: int = 24) -> None:
        self.observation_space, self.action_space = spaces.Discrete(links + 1), spaces.Discrete(2)
        self.combination = np.random.default_rng(0).integers(2, size=links)
        self.position = self.steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.steps = 0
        return self.position, {}

    def step(self, action: int) -> Outcome:
        self.position = self.position + 1 if action == self.combination[self.position] else 0
        self.steps += 1
        is_open, is_late = (
            self.position == len(self.combination),
            self.steps >= 2 * len(self.combination),
        )
        return self.position, float(is_open), is_open, is_late, {"is_success": is_open}

    def render(self) -> Any:
        return _picture(np.zeros((1, len(self.combination) + 1), bool), (0, self.position))


class NoisyMaze(gym.Env[Array, Any]):
    """A winding corridor whose far end pays. No observation ever repeats.

    The agent sees its row and column, one-hot, beside `noise` numbers drawn anew each step.
    """

    moves: ClassVar = ((-1, 0), (0, 1), (1, 0), (0, -1))

    def __init__(self, side: int = 7, noise: int = 32) -> None:
        self.side, self.noise = side | 1, noise
        self.observation_space = spaces.Box(0, 1, (2 * self.side + noise,), np.float32)
        self.action_space = spaces.Discrete(len(self.moves))
        self.walls = np.zeros((self.side, self.side), bool)
        self.walls[1::4, :-1] = self.walls[3::4, 1:] = True
        self.goal = (self.side - 1, self.side - 1 if self.side % 4 == 1 else 0)
        self.position, self.steps = (0, 0), 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.steps = (0, 0), 0
        return self._observe(), {}

    def step(self, action: int) -> Outcome:
        row, column = (a + b for a, b in zip(self.position, self.moves[action], strict=True))
        if 0 <= row < self.side and 0 <= column < self.side and not self.walls[row, column]:
            self.position = row, column
        self.steps += 1
        has_arrived, is_late = self.position == self.goal, self.steps >= self.side**2 + self.side
        return (
            self._observe(),
            float(has_arrived),
            has_arrived,
            is_late,
            {"is_success": has_arrived},
        )

    def render(self) -> Any:
        return _picture(self.walls, self.position)

    def _observe(self) -> Array:
        observation = self.np_random.random(2 * self.side + self.noise, np.float32)
        observation[: 2 * self.side] = 0
        observation[[self.position[0], self.side + self.position[1]]] = 1
        return observation


def _picture(walls: Array, position: tuple[int, int]) -> Array:
    picture = np.where(walls, 60, 225).astype(np.uint8)[..., None].repeat(3, axis=2)
    picture[position] = (220, 70, 50)
    return picture


gym.register("outrider/DeepChain-v0", f"{__name__}:DeepChain")
gym.register("outrider/NoisyMaze-v0", f"{__name__}:NoisyMaze")
