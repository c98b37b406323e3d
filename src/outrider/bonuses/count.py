"""RND's novelty, shared out over the visits of an episode."""

import numpy as np
import torch
from torch import Tensor

from outrider.bonuses.rnd import RND
from outrider.bonuses.settings import BonusSettings
from outrider.bonuses.visits import EpisodicVisits
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces


class Count(RND):
    """n(s') / √N(s'), with n the norm of RND's error and N the visits in this episode."""

    def __init__(self, spaces: Spaces, settings: BonusSettings, chunk: int) -> None:
        super().__init__(spaces, settings, chunk)
        self.visits = EpisodicVisits(self.fields, chunk)

    def score(self, rollout: Rollout) -> Tensor:
        novelty = self.error_norms(rollout)[rollout.next_stacks[..., -1]]
        return torch.from_numpy(novelty / np.sqrt(self.visits.count(rollout)))
