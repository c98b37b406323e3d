"""Self-supervised network distillation (Pecháč et al. 2024)."""

import torch
from torch import Tensor
from torch.nn import functional

from outrider.explore.bonuses.rnd import RND
from outrider.explore.bonuses.settings import BonusSettings
from outrider.learn.engine import Engine
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array

COVARIANCE_WEIGHT = 1 / 25


class SND(RND):
    """RND whose target also learns, by VICReg on consecutive frames, so that novelty lasts."""

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        self.target.requires_grad_(True)

    def loss(self, rollout: Rollout, steps: Array) -> Tensor:
        before, after = (
            self._whiten(rollout.pool.frames(stacks[..., -1].ravel()[steps]))
            for stacks in (rollout.stacks[:-1], rollout.next_stacks)
        )
        code = self.target(after)
        distillation = functional.mse_loss(self.predictor(after), code.detach())
        return distillation + vicreg(self.target(before), code)


def vicreg(one: Tensor, other: Tensor) -> Tensor:
    """Bardes et al. 2022: close pairs, each feature's std at least 1, and no covariance.

    Args:
        one, other: The codes of each pair, [B, features].
    """
    total = functional.mse_loss(one, other)
    for codes in (one, other):
        centred = codes - codes.mean(0)
        covariance = centred.T @ centred / max(len(codes) - 1, 1)
        variances = covariance.diagonal()
        off_diagonal = (covariance.square().sum() - variances.square().sum()) / len(variances)
        hinge = torch.relu(1 - (variances + 1e-4).sqrt()).mean()
        total = total + hinge / 2 + COVARIANCE_WEIGHT * off_diagonal
    return total
