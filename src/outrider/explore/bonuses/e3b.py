"""Exploration via elliptical episodic bonuses (Henaff et al. 2022)."""

import numpy as np
import torch
from torch import Tensor

from outrider.explore.bonuses.dynamics import InverseDynamics
from outrider.explore.bonuses.embedding import FEATURES
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array, State

RIDGE = 0.1


class E3B(InverseDynamics):
    """φ(s')ᵀ C⁻¹ φ(s'), where C = λI + Σ φφᵀ over the episode's observations before s'."""

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        self.inverses: Array = np.empty((0, FEATURES, FEATURES))  # each environment's C⁻¹

    def score(self, rollout: Rollout) -> Tensor:
        before, after = (
            features.cpu().double().numpy().reshape(*rollout.shape, -1)
            for features in self.features(rollout, np.arange(rollout.size))
        )
        empty = np.eye(FEATURES) / RIDGE
        if len(self.inverses) != rollout.shape[1]:
            self.inverses = np.tile(empty, (rollout.shape[1], 1, 1))
        scores = np.empty(rollout.shape)
        for t, starts in enumerate(rollout.starts[:-1]):
            if starts.any():
                self.inverses[starts] = _include(empty, before[t, starts])[0]
            self.inverses, scores[t] = _include(self.inverses, after[t])
        return torch.from_numpy(scores)

    def loss(self, rollout: Rollout, steps: Array) -> Tensor:
        return self.inverse_loss(*self.features(rollout, steps), rollout.actions_at(steps))

    def get_extra_state(self) -> State:
        return {"inverses": self.inverses}

    def set_extra_state(self, state: State) -> None:
        self.inverses = state["inverses"].copy()


def _include(inverses: Array, features: Array) -> tuple[Array, Array]:
    """Return (C + φφᵀ)⁻¹ by the Sherman-Morrison formula, and φᵀC⁻¹φ."""
    leverage = inverses @ features[:, :, None]
    scores = features[:, None] @ leverage
    return inverses - leverage * (leverage.mT / (1 + scores)), scores.ravel()
