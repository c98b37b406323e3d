"""Crafter, brought to Gymnasium's API and made deterministic."""

from collections.abc import Iterator
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.envs.families.base import Env, Family
from outrider.types import Array


class Crafter(Family):
    ids = r"Crafter(No)?Reward-v1"
    needs: ClassVar = {"crafter": "crafter"}
    default_preset = "crafter"
    layout = "hwc"
    ends_itself = True

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        if "seed" in self.settings.kwargs:
            yield "The seed in --env-kwargs has no effect: Crafter's worlds come from --seed."

    def make(self) -> Env:
        self.import_simulator()
        import crafter

        options = {"seed": 0, "reward": self.id == "CrafterReward-v1", **self.settings.kwargs}
        return CrafterEnv(crafter.Env(**options))


class CrafterEnv(gym.Env[Array, Any]):
    def __init__(self, game: Any) -> None:
        self.game = game
        self.observation_space = spaces.Box(0, 255, self.game.observation_space.shape, np.uint8)
        self.action_space = spaces.Discrete(self.game.action_space.n)
        # Despawning picks from a set, whose order depends on memory addresses.
        balance = self.game._balance_chunk
        self.game._balance_chunk = lambda chunk, things: balance(
            chunk, sorted(things, key=lambda thing: tuple(thing.pos))
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        # A world comes from these two numbers alone.
        self.game._seed, self.game._episode = int(self.np_random.integers(2**31)), 0
        return np.ascontiguousarray(self.game.reset()), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        frame, reward, done, info = self.game.step(action)
        died = info["discount"] == 0
        achievements = {"achievements": info["achievements"]}
        return np.ascontiguousarray(frame), reward, died, bool(done) and not died, achievements

    def render(self) -> Any:
        generator = self.game._world.random  # the noise of the night is drawn from it
        state = generator.get_state()
        frame = self.game.render(tuple(self.game._view * 40))
        generator.set_state(state)
        return frame
