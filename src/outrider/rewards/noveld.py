"""NovelD (Zhang et al. 2021): reward for crossing from the familiar into the new."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrider.core.fields import Field
from outrider.core.spaces import Spaces
from outrider.rewards.rnd import RND
from outrider.rewards.visits import EpisodicVisits
from outrider.rollout.record import Rollout


class NovelD(RND):
    """max(n(s') - n(s) / 2, 0) on an episode's first visit to s'; n is the norm of RND's error."""

    def __init__(self, spaces: Spaces, fields: Sequence[Field], chunk: int, clip: float) -> None:
        super().__init__(spaces, fields, chunk, clip)
        self.visits = EpisodicVisits(fields, chunk)

    def score(self, rollout: Rollout) -> Tensor:
        novelty = self.error_norms(rollout)
        gain = novelty[rollout.next_stacks[..., -1]] - 0.5 * novelty[rollout.stacks[:-1, :, -1]]
        return torch.from_numpy(np.maximum(gain, 0) * (self.visits.count(rollout) == 1))
