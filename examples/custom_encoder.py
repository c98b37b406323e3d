"""Your own encoder. It also runs as: --encoder examples/custom_encoder.py:Residual"""

from torch import nn

import outrider


class Residual(nn.Module):
    """Is given the observation space, and maps a batch of float observations to features.

    A Dict or Tuple observation arrives as a dict by dotted name. Images are channels-first and
    from 0 to 1, and categories are one-hot.
    """

    def __init__(self, observation_space):
        super().__init__()
        self.embed = nn.Linear(observation_space.shape[0], 64)
        self.block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU())

    def forward(self, observations):
        features = self.embed(observations)
        return features + self.block(features)


if __name__ == "__main__":
    outrider.train("CartPole-v1", encoder=Residual, total_steps=10_000)
