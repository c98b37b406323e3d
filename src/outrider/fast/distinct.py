"""Encoding each distinct observation or text of a batch once."""

import numpy as np
import torch
from torch import Tensor

from outrider.learn.minibatches import Minibatches
from outrider.nets.actor_critic import Inputs
from outrider.nets.words import Vocabulary, WordEncoder
from outrider.rollout.storage import Rollout
from outrider.types import Array


class DistinctMinibatches(Minibatches):
    def slices(self, rollout: Rollout, steps: Array) -> list[Array]:
        if steps.size > self.slice_size:  # bring equal observations into one slice
            steps = steps[:, np.argsort(rollout.observation_ids[steps[0]], kind="stable")]
        return super().slices(rollout, steps)

    def inputs(self, rollout: Rollout, steps: Array) -> Inputs:
        # A few are repeated, since torch builds and keeps a convolution for each size of batch.
        return rollout.inputs(steps, distinct=True, pad=_round_up)


class DistinctWordEncoder(WordEncoder):
    def forward(self, numbers: Tensor) -> Tensor:
        rows = numbers.numpy()
        texts = rows.view(f"V{rows[0].nbytes}").ravel()
        _, first, places = np.unique(texts, return_index=True, return_inverse=True)
        features = super().forward(torch.from_numpy(rows[first]))
        return features.index_select(0, torch.from_numpy(places))


class TrimmingVocabulary(Vocabulary):
    """Drops the padding after the longest text, which is usually most of the width."""

    def forward(self, words: Tensor) -> Tensor:
        longest = max(1, len(np.trim_zeros(words.amax(0).numpy(), "b")))
        return super().forward(words[:, :longest].contiguous())


def _round_up(rows: int) -> int:
    """Round up to three significant bits, which leaves four sizes in each doubling."""
    unit = 1 << max(rows.bit_length() - 3, 0)
    return -(-rows // unit) * unit
