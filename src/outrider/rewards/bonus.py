"""What an exploration bonus is."""

from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn

from outrider.core.types import Array, Metrics
from outrider.rollout.record import Rollout


class Bonus(nn.Module):
    """A reward for novelty. Subclass it, and pass the class as `bonus`.

    Parameters and buffers are saved with the run; use `get_extra_state` for anything else.
    """

    def __init__(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        super().__init__()

    def observe(self, rollout: Rollout) -> None:
        """Update statistics. Called on the warm-up's random play, and before each `score`."""

    def score(self, rollout: Rollout) -> Tensor:
        """The raw bonus of every step, as [T, N] or [T·N]. Called without gradients."""
        raise NotImplementedError(f"{type(self).__name__} needs a method score(rollout)")

    def loss(self, rollout: Rollout, steps: Array) -> Tensor:
        """The mean loss, on these steps of the rollout just scored, that trains the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has parameters, so it needs a loss")

    def metrics(self) -> Metrics:
        """Anything more to log under `bonus/`."""
        return {}


@torch.no_grad()
def bonus_reward(bonus: Bonus, rollout: Rollout) -> Array:
    """A bonus as the source of a stream."""
    bonus.observe(rollout)
    scores = torch.as_tensor(bonus.score(rollout))
    return scores.detach().cpu().double().numpy().reshape(rollout.shape)
