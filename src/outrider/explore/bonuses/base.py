"""What an exploration bonus is."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from outrider.errors import UsageError
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.learn.minibatches import Steps
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces, select
from outrider.types import Array, Metrics


class Bonus(nn.Module):
    """A reward for novelty. Subclass it, and pass the class as `bonus`.

    Parameters and buffers are saved with the run; use `get_extra_state` for anything else.

    Args:
        observation_space: The task's.
        action_space: The task's.
    """

    def __init__(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        super().__init__()

    def observe(self, rollout: Rollout) -> None:
        """Update statistics. Called on the warm-up's random play, and before each `score`."""

    def score(self, rollout: Rollout) -> Tensor:
        """The raw bonus of every step, as [T, N] or [T·N]. Called without gradients.

        Where `rollout.has_next` is false, there is no s' to score, and the bonus is taken as 0.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method score(rollout)")

    def loss(self, rollout: Rollout, steps: Array) -> Tensor:
        """The mean loss that trains the parameters, on these steps of the rollout just scored."""
        raise NotImplementedError(f"{type(self).__name__} has parameters, so it needs a loss")

    def metrics(self) -> Metrics:
        """Anything more to log under `bonus/`."""
        return {}


class BuiltInBonus(Bonus):
    """Reads `fields` of the observation, at most `slice_size` of them at a time."""

    is_positive = True  # on every step

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces.observation, spaces.action)
        name, keys = settings.name, settings.observation_keys
        chosen = select(spaces.fields, keys, "bonus.observation_keys")
        for text in (field.name for field in chosen if field.kind == "text" and keys):
            raise UsageError(f"{name} cannot read text. Remove {text} from bonus.observation_keys.")
        images = [field for field in chosen if field.is_spatial and not keys]
        self.fields = images or [field for field in chosen if field.kind != "text"]
        self.slice_size = engine.slice_size
        if not self.fields:
            raise UsageError(f"the bonus {name} cannot read text alone. Use --bonus none.")
        if settings.scaling == "sign" and self.is_positive:
            raise UsageError(f"the sign of {name} is always 1. Choose another --bonus.scaling.")


@dataclass
class BonusLoss:
    """The loss of the phase that trains a bonus's networks."""

    bonus: Bonus

    def __call__(self, steps: Steps) -> dict[str, Tensor]:
        return {"loss": self.bonus.loss(steps.rollout, steps.numbers)}


@torch.no_grad()
def bonus_reward(bonus: Bonus, rollout: Rollout) -> Array:
    """Return the raw intrinsic reward of each step, as [T, N]."""
    bonus.observe(rollout)
    scores = torch.as_tensor(bonus.score(rollout))
    raw = scores.detach().cpu().double().numpy().reshape(rollout.shape)
    return np.where(rollout.has_next, raw, 0.0)
