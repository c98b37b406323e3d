"""Small tasks with rare reward, for the kinds that no installed package has."""

import gymnasium as gym
import numpy as np

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
ROOMS = [
    "...#...#...",
    "...#.......",
    ".......#...",
    "######.####",
    "...#...#...",
    ".......#...",
    "...#.......",
    "#########.#",
    "...#...#...",
    ".......#...",
    "...#.......",
]


class Lock(gym.Env):
    """A wrong digit ends the episode, and only the last right one pays."""

    def __init__(self, length=24, digits=3):
        self.code = np.random.default_rng(1).integers(digits, size=length)
        self.observation_space = gym.spaces.Discrete(length + 1)
        self.action_space = gym.spaces.Discrete(digits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action):
        is_right = bool(action == self.code[self.place])
        self.place += is_right
        is_open = self.place == len(self.code)
        return self.place, float(is_open), is_open or not is_right, False, {}


class Rooms(gym.Env):
    """Nine rooms, of which the furthest has the goal. It is seen as a position, or as a picture."""

    action_space = gym.spaces.Discrete(len(MOVES))
    walls = np.pad([[cell == "#" for cell in row] for row in ROOMS], 1, constant_values=True)

    def __init__(self, bump=0.0, noise=0, picture=False):
        self.bump, self.noise, self.picture = bump, noise, picture
        self.observation_space = gym.spaces.Box(0, 12, (2 + noise,), np.float32)
        if picture:
            self.observation_space = gym.spaces.Box(0, 255, (39, 39, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = (1, 1), 0
        return self.observe(), {}

    def step(self, action):
        target = tuple(self.place + MOVES[action])
        has_bumped, self.steps = self.walls[target], self.steps + 1
        self.place = self.place if has_bumped else target
        is_there = bool(self.place == (11, 1))
        reward = is_there - self.bump * has_bumped
        return self.observe(), float(reward), is_there, self.steps >= 80, {}

    def observe(self):
        if not self.picture:
            return np.array([*self.place, *12 * self.np_random.random(self.noise)], np.float32)
        picture = np.where(self.walls, 60, 200).astype(np.uint8)[..., None].repeat(3, axis=2)
        picture[self.place] = (255, 0, 0)
        return picture.repeat(3, axis=0).repeat(3, axis=1)


class Dodge(gym.Env):
    """Rocks fall on a row of five places, and a hit costs 1. There is nothing to find."""

    observation_space = gym.spaces.MultiDiscrete([5] * 4)  # the agent's place, and each rock's
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places, self.steps = self.np_random.integers(5, size=4), 0
        return self.places, {}

    def step(self, action):
        own, lowest, *others = self.places
        own, self.steps = np.clip(own + action - 1, 0, 4), self.steps + 1
        self.places = np.array([own, *others, self.np_random.integers(5)])
        return self.places, -float(own == lowest), False, self.steps >= 100, {}
