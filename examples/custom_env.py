"""Your own environment. It also runs as: outrider train examples/custom_env.py:Corridor"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import outrider


class Corridor(gym.Env):
    """Walk to whichever end the goal is at."""

    def __init__(self, length=8):
        self.length = length
        position = spaces.Box(-length, length, (1,), np.float32)
        self.observation_space = spaces.Dict({"position": position, "goal": spaces.Discrete(2)})
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # draw from self.np_random, and runs resume exactly
        self.position, self.goal = 0, int(self.np_random.integers(2))
        return self.observe(), {}

    def step(self, action):
        self.position += int(action)
        at_end = abs(self.position) == self.length
        success = at_end and (self.position > 0) == self.goal
        # Scalars in the last step's info are logged, and is_success gives the success rate.
        return self.observe(), float(success), at_end, False, {"is_success": success}

    def observe(self):
        return {"position": np.array([self.position], np.float32), "goal": self.goal}


if __name__ == "__main__":
    run = outrider.train(Corridor, max_episode_steps=50, stop_at_success=0.95)
    print(outrider.evaluate(run, episodes=20))
