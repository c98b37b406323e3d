"""The intrinsic curiosity module (Pathak et al. 2017)."""

import numpy as np
from torch import Tensor, nn

from outrider.explore.bonuses.dynamics import InverseDynamics
from outrider.explore.bonuses.embedding import FEATURES, HIDDEN
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.nets.layers import Linear, dense, join
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array

FORWARD_WEIGHT = 0.2  # the paper's β


class ICM(InverseDynamics):
    """The mean squared error of a model that predicts φ(s') from φ(s) and a."""

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        self.sizes = spaces.actions.sizes
        inputs = FEATURES + sum(self.sizes) + spaces.actions.num_continuous
        self.model = dense([inputs, HIDDEN], nn.ReLU).append(Linear(HIDDEN, FEATURES, 1.0))

    def score(self, rollout: Rollout) -> Tensor:
        steps = np.arange(rollout.size)
        return self.errors(*self.features(rollout, steps), rollout.actions_at(steps))

    def loss(self, rollout: Rollout, steps: Array) -> Tensor:
        transitions = *self.features(rollout, steps), rollout.actions_at(steps)
        inverse, forward = self.inverse_loss(*transitions), self.errors(*transitions).mean()
        return (1 - FORWARD_WEIGHT) * inverse + FORWARD_WEIGHT * forward

    def errors(self, before: Tensor, after: Tensor, actions: Tensor) -> Tensor:
        """Return the forward model's errors. φ gets no gradient, or it could collapse."""
        hot = [nn.functional.one_hot(actions[:, i].long(), n) for i, n in enumerate(self.sizes)]
        predicted: Tensor = self.model(join([before.detach(), *hot, actions[:, len(hot) :]]))
        return (predicted - after.detach()).square().mean(1)
