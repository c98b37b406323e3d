"""NovelD (Zhang et al. 2021): reward for crossing from the familiar into the new."""

import numpy as np
import torch
from torch import Tensor

from outrider.explore.bonuses.rnd import RND
from outrider.explore.bonuses.settings import BonusSettings
from outrider.explore.bonuses.visits import EpisodicVisits
from outrider.learn.engine import Engine
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces


class NovelD(RND):
    """max(n(s') - n(s) / 2, 0) on an episode's first visit to s'; n is the norm of RND's error."""

    is_positive = False

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        self.visits = EpisodicVisits(self.fields, self.slice_size)

    def score(self, rollout: Rollout) -> Tensor:
        novelty = self.error_norms(rollout)
        gain = novelty[rollout.next_stacks[..., -1]] - 0.5 * novelty[rollout.stacks[:-1, :, -1]]
        return torch.from_numpy(np.maximum(gain, 0) * (self.visits.count(rollout) == 1))
