"""Thousands of environments as one torch program. Nothing leaves the device during a step."""

import gymnasium as gym
import torch

import outrider


class Reach(gym.vector.VectorEnv):
    """A point steers to the origin. An episode ends when it arrives, or after 32 steps."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space = gym.spaces.Box(-5, 5, (2,))
    single_action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, num_envs):
        self.num_envs, self.device = num_envs, "cuda" if torch.cuda.is_available() else "cpu"
        self.generator = torch.Generator(self.device)

    def starts(self):
        return 2 * torch.rand(self.num_envs, 2, generator=self.generator, device=self.device) - 1

    def reset(self, *, seed=None, options=None):
        self.generator.manual_seed(seed)
        self.place, self.age = self.starts(), torch.zeros(self.num_envs, device=self.device)
        return self.place, {}

    def step(self, actions):
        final, age = self.place + 0.1 * actions, self.age + 1
        distance = final.norm(dim=1)
        arrived, late = distance < 0.15, age >= 32
        ended = arrived | late
        self.place, self.age = torch.where(ended[:, None], self.starts(), final), age * ~ended
        return self.place, -distance, arrived, late, {"final_obs": final, "is_success": arrived}


if __name__ == "__main__":
    outrider.train(Reach, preset="batched", stop_at_success=0.95)
