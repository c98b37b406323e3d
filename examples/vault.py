"""The tutorial's task. It runs as: outrider train examples/vault.py:Vault"""

import gymnasium as gym
import numpy as np

MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0)]


class Vault(gym.Env):
    """Fetch the key from the far corner of a room, and bring it back to the door."""

    def __init__(self, size=4):
        self.far = size - 1
        self.observation_space = gym.spaces.Box(0, self.far, (3,), np.float32)
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.y = self.steps = 0
        self.has_key = False
        return self.observe(), {}

    def step(self, action):
        dx, dy = MOVES[action]
        self.x = min(max(self.x + dx, 0), self.far)
        self.y = min(max(self.y + dy, 0), self.far)
        self.steps += 1
        self.has_key |= self.x == self.y == self.far
        opened = self.has_key and self.x == self.y == 0
        out_of_time = self.steps >= 8 * self.far
        return self.observe(), float(opened), opened, out_of_time, {"is_success": opened}

    def observe(self):
        return np.array([self.x, self.y, self.has_key], np.float32)
