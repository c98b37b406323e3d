"""RND's novelty, shared out over the visits of an episode."""

import numpy as np
import torch
from torch import Tensor

from outrider.explore.bonuses.changes import Changes
from outrider.explore.bonuses.rnd import RND
from outrider.explore.bonuses.settings import BonusSettings
from outrider.explore.bonuses.visits import EpisodicVisits
from outrider.learn.engine import Engine
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces


class Count(RND):
    """n(s') / √N(s'), with n the norm of RND's error and N the visits in this episode.

    In a grid, a change adds `changes` · n(s') times its worth.
    """

    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Engine) -> None:
        super().__init__(spaces, settings, engine)
        self.visits, self.change_weight = (
            EpisodicVisits(self.fields, self.slice_size),
            settings.changes,
        )
        grids = [field for field in self.fields if field.kind == "grid"]
        self.changes = Changes(grids, self.slice_size) if grids and settings.changes else None

    def score(self, rollout: Rollout) -> Tensor:
        novelty = self.error_norms(rollout)[rollout.next_stacks[..., -1]]
        scores = novelty / np.sqrt(self.visits.count(rollout))
        if self.changes:
            scores += self.change_weight * novelty * self.changes.worth(rollout)
        return torch.from_numpy(scores)
