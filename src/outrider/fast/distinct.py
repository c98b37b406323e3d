"""Encoding each distinct observation or text of a batch once."""

import numpy as np
import torch
from torch import Tensor

from outrider.fast.products import round_up
from outrider.learn.minibatches import Minibatches
from outrider.nets.actor_critic import Inputs
from outrider.nets.words import Vocabulary, WordEncoder
from outrider.rollout.storage import Rollout
from outrider.types import Array


def sorted_slices(minibatches: Minibatches, rollout: Rollout, steps: Array) -> list[Array]:
    if steps.size > minibatches.slice_size:  # bring equal observations into one slice
        steps = steps[:, np.argsort(rollout.observation_ids[steps[0]], kind="stable")]
    return Minibatches.slices(minibatches, rollout, steps)


def distinct_inputs(_: Minibatches, rollout: Rollout, steps: Array) -> Inputs:
    # A few are repeated, since kernels are built and kept for each size of batch.
    return rollout.inputs(steps, distinct=True, pad=round_up)


def read_distinct_texts(encoder: WordEncoder, numbers: Tensor) -> Tensor:
    rows = numbers.numpy()
    texts = rows.view(f"V{rows[0].nbytes}").ravel()
    _, first, places = np.unique(texts, return_index=True, return_inverse=True)
    features = WordEncoder.forward(encoder, torch.from_numpy(rows[first]))
    return features.index_select(0, torch.from_numpy(places))


def look_up_without_padding(vocabulary: Vocabulary, words: Tensor) -> Tensor:
    """Texts are far shorter than their padding."""
    longest = max(1, len(np.trim_zeros(words.amax(0).numpy(), "b")))
    return Vocabulary.forward(vocabulary, words[:, :longest].contiguous())
