"""A robot whose critic is told what only a simulator knows. The actor runs on its sensor alone."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

import outrider


class Hovercraft(gym.Env):
    """Stay over the origin, with a noisy sensor, in a wind that differs in each episode."""

    observation_space = Dict(sensor=Box(-np.inf, np.inf, (2,)), truth=Box(-np.inf, np.inf, (4,)))
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.wind = self.np_random.uniform(-1, 1, (2, 2)) * [[1], [0.5]]
        return self.observe(), {}

    def step(self, action):
        self.position = self.position + 0.2 * (action + self.wind)
        return self.observe(), -float(np.linalg.norm(self.position)), False, False, {}

    def observe(self):
        sensor = self.position + self.np_random.normal(0, 0.1, 2)
        truth = np.concatenate([self.position, self.wind])
        return {"sensor": sensor.astype(np.float32), "truth": truth.astype(np.float32)}


if __name__ == "__main__":
    run = outrider.train(
        Hovercraft,
        critic_keys=["truth"],
        frame_stack=3,  # from which the actor can tell the wind
        max_episode_steps=30,
        gamma=0.9,
        total_steps=12_000,
    )
    action, state = outrider.load(run).predict({"sensor": [0.5, -0.5]}, deterministic=True)
    print("Thrust:", action)
