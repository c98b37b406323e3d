"""Skipping the features that are zero throughout a batch.

Most of a picture is background, to which most ReLU units do not respond. Such a feature adds
nothing to a product, its weights get no gradient, and the ReLU would pass none back.
"""

import torch
from torch import Tensor

from outrider.fast.products import affine, round_up
from outrider.nets.encoder import Encoder, ImageEncoder
from outrider.nets.layers import Linear

# Above these shares, gathering costs what the smaller product saves.
MAX_ACTIVE_FEATURES, MAX_ACTIVE_CHANNELS = 0.5, 0.85


def multiply_active(layer: Linear, onednn: bool, features: Tensor) -> Tensor:
    return affine(*active_part(features, layer.weight, 0, onednn), layer.bias, onednn)


def rectified_layer(encoder: Encoder) -> Linear | None:
    """The first dense layer, if all that it gets comes from ReLUs."""
    first = next(iter(encoder.dense), None)
    is_convolved = not encoder.readers and all(isinstance(e, ImageEncoder) for e in encoder.parts)
    return first if is_convolved and isinstance(first, Linear) else None


def active_part(
    features: Tensor, weight: Tensor, axis: int, few_shapes: bool
) -> tuple[Tensor, Tensor]:
    """Narrower factors with the same product. `features` must come straight from a ReLU.

    Their columns meet the weight's `axis`: a dense layer's first, or a convolution's channels.
    """
    is_idle = (features.detach().amax(0) == 0).numpy()
    count = max(len(is_idle) - int(is_idle.sum()), 1)
    count = round_up(count) if few_shapes else count
    if count > len(is_idle) * (MAX_ACTIVE_CHANNELS if axis else MAX_ACTIVE_FEATURES):
        return features, weight
    active = torch.from_numpy(is_idle.argsort(kind="stable")[:count])
    return features.index_select(1, active), weight.index_select(axis, active)
