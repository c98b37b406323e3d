"""Terms that are added to an algorithm's loss."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from torch import Tensor, nn

from outrider.core.losses import value_error
from outrider.learn.augmentation import shifted
from outrider.learn.minibatches import Batch
from outrider.nets.actor_critic import ActorCritic, Outputs


class Loss(nn.Module):
    """A term to add to the policy's loss. Subclass it, and pass the class as `extra_loss`.

    `features` is the width of `outputs.features`. Parameters are trained with the actor's.
    """

    def __init__(
        self, observation_space: gym.Space[Any], action_space: gym.Space[Any], features: int
    ) -> None:
        super().__init__()

    def forward(self, batch: Batch, outputs: Outputs) -> Tensor:
        """A mean over the batch's steps, already weighted."""
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(batch, outputs)")


class DrAC:
    """Policy and value should not change when an image is shifted (Raileanu et al. 2021)."""

    def __init__(self, network: ActorCritic, images: Sequence[str], coef: float) -> None:
        self.network, self.images, self.coef = network, images, coef

    def __call__(self, batch: Batch, outputs: Outputs) -> Tensor:
        moved = self.network.forward(shifted(batch.inputs, self.images, batch.shifts))
        unit = self.network.value_head.std
        value_term = 0.5 * value_error(moved.values / unit, outputs.values.detach() / unit)
        return self.coef * (moved.policy.kl_from(outputs.policy).mean() + value_term)
