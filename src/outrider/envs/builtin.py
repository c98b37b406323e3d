"""Two small tasks on which exploration decides everything, for tests and teaching."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError
from outrider.types import Array

Cell = tuple[int, int]
Outcome = tuple[Any, float, bool, bool, dict[str, Any]]


class _Drawn(gym.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012 (Gymnasium's type)


class DeepChain(_Drawn):
    """A combination lock. At each link one action goes on, and the other goes back to the start.

    Only the far end pays. With 24 links, random play gets there in one episode of a million.
    """

    def __init__(self, links: int = 24, render_mode: str | None = None) -> None:
        _require("links", links, 1, 100_000)
        self.render_mode, self.limit = render_mode, 2 * links
        self.observation_space, self.action_space = spaces.Discrete(links + 1), spaces.Discrete(2)
        self.combination = np.random.default_rng(0).integers(2, size=links)
        self.position = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action: int) -> Outcome:
        self.position = self.position + 1 if action == self.combination[self.position] else 0
        is_open = self.position == len(self.combination)
        return self.position, float(is_open), is_open, False, {"is_success": is_open}

    def render(self) -> Any:
        return _picture(np.zeros((1, len(self.combination) + 1), bool), (0, self.position))


class NoisyMaze(_Drawn):
    """A winding corridor, new each episode, whose far end pays. No observation ever repeats.

    The agent sees its row, its column and an arrow that points onward, all one-hot, beside `noise`
    numbers drawn anew each step. The grid wraps around, so every cell is equally familiar, and only
    what is new within an episode leads anywhere.
    """

    side = 8
    moves: ClassVar = ((-1, 0), (0, 1), (1, 0), (0, -1))

    def __init__(self, length: int = 20, noise: int = 8, render_mode: str | None = None) -> None:
        _require("length", length, 1, self.side**2 // 2)
        _require("noise", noise, 0, 100_000)
        self.render_mode, self.limit = render_mode, 3 * length // 2
        self.length, self.noise = length, noise
        self.observation_space = spaces.Box(0, 1, (2 * self.side + 4 + noise,), np.float32)
        self.action_space = spaces.Discrete(len(self.moves))
        self.corridor: list[Cell] = []
        self.progress = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.corridor, self.progress = [], 0
        while len(self.corridor) <= self.length + 1:  # one more, for the last arrow
            self._dig()
        return self._observe(), {}

    def step(self, action: int) -> Outcome:
        target = self._around(self.corridor[self.progress])[action]
        if target == self.corridor[self.progress + 1]:
            self.progress += 1
        elif self.progress and target == self.corridor[self.progress - 1]:
            self.progress -= 1
        is_out = self.progress == self.length
        return self._observe(), float(is_out), is_out, False, {"is_success": is_out}

    def render(self) -> Any:
        walls = np.ones((self.side, self.side), bool)
        walls[tuple(np.transpose(self.corridor[:-1]))] = False
        return _picture(walls, self.corridor[self.progress])

    def _dig(self) -> None:
        """Lengthen the corridor by a cell. At a dead end, begin another."""
        ahead = self._around(self.corridor[-1]) if self.corridor else []
        if free := [cell for cell in ahead if cell not in self.corridor]:
            self.corridor.append(free[self.np_random.integers(len(free))])
        else:
            self.corridor = [divmod(int(self.np_random.integers(self.side**2)), self.side)]

    def _around(self, cell: Cell) -> list[Cell]:
        return [((cell[0] + y) % self.side, (cell[1] + x) % self.side) for y, x in self.moves]

    def _observe(self) -> Array:
        here, onward = self.corridor[self.progress : self.progress + 2]
        hot = np.zeros(2 * self.side + 4, np.float32)
        hot[[here[0], self.side + here[1], 2 * self.side + self._around(here).index(onward)]] = 1
        return np.concatenate([hot, self.np_random.random(self.noise, np.float32)])


def _picture(walls: Array, position: Cell) -> Array:
    picture = np.where(walls, 60, 225).astype(np.uint8)[..., None].repeat(3, axis=2)
    picture[position] = (220, 70, 50)
    return picture


def _require(name: str, value: object, low: int, high: int) -> None:
    if not (isinstance(value, int | np.integer) and low <= value <= high):
        raise UsageError(f"{name} should be a whole number, {low} to {high}. Check --env-kwargs.")


# Each limit depends on the task's arguments, so it cannot be registered as a number.
def deep_chain(**kwargs: Any) -> gym.Env[Any, Any]:
    return gym.wrappers.TimeLimit(env := DeepChain(**kwargs), env.limit)


def noisy_maze(**kwargs: Any) -> gym.Env[Any, Any]:
    return gym.wrappers.TimeLimit(env := NoisyMaze(**kwargs), env.limit)


gym.register("outrider/DeepChain-v0", f"{__name__}:deep_chain")
gym.register("outrider/NoisyMaze-v0", f"{__name__}:noisy_maze")
gym.register("outrider/CartPole-v1", "outrider.envs.compiled.cartpole:CartPole")
gym.register("outrider/Snake-v0", "outrider.envs.compiled.snake:Snake")
gym.register("outrider/Hover-v0", vector_entry_point="outrider.envs.hover:Hover")
