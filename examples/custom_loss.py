"""Your own extra loss. It also runs as: --extra-loss examples/custom_loss.py:PredictReturn"""

from torch import nn

import outrider


class PredictReturn(outrider.Loss):
    """Asks the actor's features to predict the task's return. Its layer trains with the actor."""

    def __init__(self, observation_space, action_space, features):
        super().__init__(observation_space, action_space, features)
        self.head = nn.Linear(features, 1)

    def forward(self, batch, outputs):
        """`batch` has actions, advantages and returns; `outputs` has policy, values, features."""
        return 0.1 * nn.functional.mse_loss(self.head(outputs.features), batch.returns[:, :1])


if __name__ == "__main__":
    outrider.train("CartPole-v1", extra_loss=PredictReturn, total_steps=10_000)
