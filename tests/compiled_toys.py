"""Small simulators for `CompiledEnv`. Each class costs seconds to compile, so there are few."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

import outrider

MOVES = [-1, 1, 2]


@dataclass
class Costs:
    step: float = 0.01

    def of(self, move):
        return self.step * abs(move)


def moved(place, action, by=1):
    return int(place) + by * MOVES[action]


class Corridor(outrider.CompiledEnv):
    """Walk to the far end. It has tables, a mask and success, and some parameters that break it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012
    action_space = spaces.Discrete(3)
    state_size = 2
    max_episode_steps = 12

    def __init__(self, length=8, prize=1.0, fault="", after=0):
        self.observation_space = spaces.Discrete(length + 1)
        self.length, self.prize, self.costs = length, prize, Costs()
        self._tolls = np.linspace(0, 0.1, length + 1)
        self.fault = ["", "index", "zero", "reward", "category", "mask"].index(fault)
        self.after = after  # the place from which the fault shows

    @staticmethod
    def reset_state(state, rng):
        state[0] = float(rng.random() < 0.5)

    def step_state(self, state, action, rng):
        state[0] = place = min(moved(state[0], action, by=1), self.length)
        state[1] = fault = self.fault * (place >= self.after)
        toll = self._tolls[place + 100 * (fault == 1)]
        toll /= state[1] != 2
        if place == self.length:
            return self.prize, True
        return np.nan if fault == 3 else -toll * rng.random() - self.costs.of(MOVES[action]), False

    @staticmethod
    def observe(state, out):
        out[0] = 10**9 if state[1] == 4 else state[0]

    @staticmethod
    def action_mask(state, out):
        out[0] = state[0] > 0
        if state[1] == 5:
            out.fill(False)

    def is_success(self, state):
        return state[0] == self.length

    def render(self):
        return np.eye(self.length + 1, dtype=np.uint8)[int(self.state[0])].reshape(1, -1, 1) * 255


class Puck(outrider.CompiledEnv):
    """Push a puck to the origin. One that strays ends its episode, outside the space."""

    observation_space = spaces.Box(-2, 2, (2,), np.float32)
    action_space = spaces.Box(np.float32([-0.3, 0]), np.float32([0.7, 0.1]))
    state_size = 2
    max_episode_steps = 20

    @staticmethod
    def reset_state(state, rng):
        state[0] = rng.uniform(-1.0, 1.0)

    @staticmethod
    def step_state(state, action, rng):
        state[1] = np.clip(state[1] + 0.3 * action[0] - action[1], -1, 1)
        state[0] += state[1]
        return 0.5 - abs(state[0]), abs(state[0]) > 1.8

    @staticmethod
    def observe(state, out):
        out[0], out[1] = state[0], state[1]


class Cell(enum.IntEnum):
    FLOOR = 0
    WALL = 1


class Goal(NamedTuple):
    x: int
    y: int


ROOM, SPEEDS = ["#####", "#...#", "#.#.#", "#...#", "#####"], [0, 0.5, 1]
NOISE = [[0.01 * (row + column) for column in range(20)] for row in range(20)]


class Room(outrider.CompiledEnv):
    """Written in as many idioms as may be, with a picture and several actions."""

    observation_space = spaces.Box(0, 255, (5, 5, 2), np.uint8)
    action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1])
    state_size, max_episode_steps, BRIGHT = 3, 9, 255

    def __init__(self, mode="hard", limit=None):
        self.walls = np.array([[cell == "#" for cell in row] for row in ROOM])
        self.goal, self.mode, self.limit, self.shaping = (
            Goal(3, 3),
            mode,
            limit,
            lambda x: math.tanh(x),
        )

    @property
    def side(self):
        return len(self.walls)

    @classmethod
    def brightness(cls):
        return cls.BRIGHT

    @staticmethod
    def is_wall(x, y):
        return (Cell.WALL if ROOM[y][x] == "#" else Cell.FLOOR) == Cell.WALL

    def reset_state(self, state, rng):
        corners = np.array([1, 3])
        rng.shuffle(corners)
        state[:] = float(corners[0]), 1.0, rng.normal() + rng.integers(0, 3)

    def step_state(self, state, action, rng):
        x, y = [int(state[i]) + action[i] for i in range(2)]
        assert 0 <= x < self.side
        if not Room.is_wall(x, y):
            state[:2] = x, y
        distance = math.hypot(self.goal.x - state[0], self.goal.y - state[1])
        cost = SPEEDS[x % 3] + NOISE[x][y] if self.mode == "hard" else 0
        return -self.shaping(distance) - cost * self.observation_space.shape[0], distance == 0

    def observe(self, state, out):
        out[:, :, 0] = self.walls * self.brightness()
        out[int(state[1]), int(state[0]), 1] = Room.brightness()
