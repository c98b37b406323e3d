"""Gymnasium's CartPole-v1, as a compiled simulator."""

import math

import numpy as np
from gymnasium import spaces

from outrider.envs.compiled.env import CompiledEnv
from outrider.types import Array

GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, FORCE, SECONDS = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
MASS, MOMENT = POLE_MASS + CART_MASS, POLE_MASS * HALF_LENGTH
MAX_X, MAX_ANGLE = 2.4, 12 * 2 * math.pi / 360
HIGH = np.array([2 * MAX_X, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)


class CartPole(CompiledEnv):
    """Push a cart left or right to keep a pole upright. Each step pays 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012 (Gymnasium's type)
    observation_space = spaces.Box(-HIGH, HIGH)
    action_space = spaces.Discrete(2)
    state_size = 4  # the cart's position and speed, and the pole's angle and its rate
    max_episode_steps = 500

    @staticmethod
    def reset_state(state: Array, rng: np.random.Generator) -> None:
        for i in range(4):
            state[i] = rng.uniform(-0.05, 0.05)

    @staticmethod
    def step_state(state: Array, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        speed, angle, rate = state[1], state[2], state[3]
        cos, sin = math.cos(angle), math.sin(angle)
        push = ((FORCE if action == 1 else -FORCE) + MOMENT * (rate * rate) * sin) / MASS
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * (cos * cos) / MASS)
        spin = (GRAVITY * sin - cos * push) / inertia
        state[0] += SECONDS * speed
        state[1] += SECONDS * (push - MOMENT * spin * cos / MASS)
        state[2] += SECONDS * rate
        state[3] += SECONDS * spin
        return 1.0, abs(state[0]) > MAX_X or abs(state[2]) > MAX_ANGLE

    @staticmethod
    def observe(state: Array, out: Array) -> None:
        for i in range(4):
            out[i] = state[i]

    def render(self) -> Array:
        from PIL import Image, ImageDraw

        picture, x = Image.new("RGB", (600, 400), "white"), 300 + 125 * self.state[0]
        tip = x + 125 * math.sin(self.state[2]), 290 - 125 * math.cos(self.state[2])
        draw = ImageDraw.Draw(picture)
        draw.line((0, 300, 600, 300), "black")
        draw.rectangle((x - 25, 285, x + 25, 315), "black")
        draw.line((x, 290, *tip), (202, 152, 101), width=10)
        return np.asarray(picture)
