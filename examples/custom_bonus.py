"""Your own bonus. It also runs as: --bonus examples/custom_bonus.py:BinCounts"""

import torch

import outrider

BITS = 12


class BinCounts(outrider.Bonus):
    """1 / √(visits), where random hyperplanes cut the observations into bins."""

    def __init__(self, observation_space, action_space):
        super().__init__(observation_space, action_space)
        low, high = torch.tensor(observation_space.low), torch.tensor(observation_space.high)
        normals = torch.randn(BITS, len(low)) / (high - low)
        points = low + torch.rand(BITS, len(low)) * (high - low)
        # Buffers are saved with the run. With parameters, also give a method loss(rollout, steps).
        self.register_buffer("normals", normals)
        self.register_buffer("offsets", (normals * points).sum(1))
        self.register_buffer("visits", torch.zeros(2**BITS))

    def score(self, rollout):
        """One number a step. At an episode's end the next observation is the true final one."""
        sides = rollout.next_observations()["observation"] @ self.normals.T > self.offsets
        bins = (sides * 2 ** torch.arange(BITS, device=sides.device)).sum(1)
        self.visits += torch.bincount(bins, minlength=2**BITS)
        return self.visits[bins].rsqrt()

    def metrics(self):
        return {"bins_visited": int(self.visits.count_nonzero())}


if __name__ == "__main__":
    outrider.train("MountainCar-v0", bonus=BinCounts, total_steps=10_000)
