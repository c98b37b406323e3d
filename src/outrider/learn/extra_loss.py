"""A user's own term of the loss."""

from typing import Any

import gymnasium as gym
from torch import Tensor, nn

from outrider.learn.minibatches import Batch
from outrider.nets.actor_critic import Outputs


class Loss(nn.Module):
    """A term to add to the policy's loss. Subclass it, and pass the class as `extra_loss`.

    Args:
        observation_space: The task's.
        action_space: The task's.
        features: The width of `outputs.features`. Your parameters are trained with the actor's.
    """

    def __init__(
        self, observation_space: gym.Space[Any], action_space: gym.Space[Any], features: int
    ) -> None:
        super().__init__()

    def forward(self, batch: Batch, outputs: Outputs) -> Tensor:
        """A weighted mean over the steps of `batch`, on which the network gave `outputs`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(batch, outputs)")
