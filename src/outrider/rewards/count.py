"""RND's novelty, shared out over the visits of an episode."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrider.core.fields import Field
from outrider.core.spaces import Spaces
from outrider.rewards.rnd import RND
from outrider.rewards.visits import EpisodicVisits
from outrider.rollout.record import Rollout


class Count(RND):
    """n(s') / √N(s'), with n the norm of RND's error and N the visits in this episode."""

    def __init__(self, spaces: Spaces, fields: Sequence[Field], chunk: int, clip: float) -> None:
        super().__init__(spaces, fields, chunk, clip)
        self.visits = EpisodicVisits(fields, chunk)

    def score(self, rollout: Rollout) -> Tensor:
        novelty = self.error_norms(rollout)[rollout.next_stacks[..., -1]]
        return torch.from_numpy(novelty / np.sqrt(self.visits.count(rollout)))
