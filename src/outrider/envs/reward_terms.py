"""A vector of reward terms as one reward, by `env.reward_weights`. Each term goes into `info`."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from outrider.envs.batches import is_tensor
from outrider.errors import UsageError
from outrider.types import State


def weigh(terms: Any, weights: Sequence[float], batch: tuple[int, ...] = ()) -> tuple[Any, State]:
    """Return the weighted sum over the last axis, and the terms by name."""
    terms = terms if is_tensor(terms) else np.asarray(terms)
    if tuple(terms.shape) != (*batch, len(weights)):
        raise UsageError(
            f"env.reward_weights has {len(weights)} numbers, but step gave a reward of shape"
            f" {tuple(terms.shape)}. Return an array with one term for each weight."
        )
    named = {f"reward_{i}": terms[..., i] for i in range(len(weights))}
    return sum(w * term for w, term in zip(weights, named.values(), strict=True)), named


class WeightedReward(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], weights: Sequence[float]) -> None:
        super().__init__(env)
        self.weights = weights

    def step(self, action: Any) -> Any:
        observation, terms, terminated, truncated, info = self.env.step(action)
        reward, named = weigh(terms, self.weights)
        return observation, float(reward), terminated, truncated, {**info, **named}
