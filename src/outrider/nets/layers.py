"""Small pieces that every network is made of."""

import math
from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import torch
from torch import Tensor, nn

from outrider.spaces.fields import Field

Tensors: TypeAlias = dict[str, Tensor]  # observations on the device: a tensor a field, batch first
RELU_GAIN = math.sqrt(2)
T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)


class Variant(Protocol):
    """An engine's `variant`: it returns the class to construct for a plain layer."""

    def __call__(self, plain: type[T], /) -> type[T]: ...


class Linear(nn.Module):
    """Orthogonal at the start. Weights are [inputs, outputs], which is quicker in small batches."""

    def __init__(self, inputs: int, outputs: int, gain: float = RELU_GAIN) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(inputs, outputs), gain))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)


def with_torch_layers(module: M, is_view: bool) -> M:
    """Return a network with an `nn.Linear` for each `Linear`, and all else shared.

    With `is_view`, those too have the same memory, so a change to either network is one to both.
    """
    twin: Any = module
    if isinstance(module, Linear):
        (inputs, outputs), weight = module.weight.shape, module.weight.detach().T
        twin = nn.Linear(inputs, outputs, device="meta")
        twin.weight = nn.Parameter(weight if is_view else weight.contiguous())
        twin.bias = module.bias
    elif any(isinstance(each, Linear) for each in module.modules()):
        twin, children = copy(module), module._modules.items()
        twin._modules = {
            k: None if m is None else with_torch_layers(m, is_view) for k, m in children
        }
    return cast(M, twin)


def orthogonal(conv: nn.Conv2d, gain: float = RELU_GAIN) -> nn.Conv2d:
    nn.init.orthogonal_(conv.weight, gain)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


def dense(
    widths: Sequence[int], activation: type[nn.Module], layer_norm: bool = False
) -> nn.Sequential:
    """Return fully connected layers from `widths[0]` inputs, with the activation after each."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers.append(Linear(inputs, outputs))
        if layer_norm:
            layers.append(norm := nn.LayerNorm(outputs))
            # Or a constant input, once centred, gives a head of zeros no gradient at all.
            nn.init.constant_(norm.bias, 1e-3)
        layers.append(activation())
    return nn.Sequential(*layers)


def join(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate features, without copying a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=-1)


class Floats(nn.Module):
    """A field's stored values as network inputs, along the last axis.

    Categories and grid cells become one-hot, and byte images run from 0 to 1.
    """

    offsets: Tensor
    highest: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.one_hot_width, self.peak = sum(field.sizes), field.peak
        sizes = torch.tensor(field.sizes, dtype=torch.long)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("highest", sizes - 1, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        if self.one_hot_width:
            hot = torch.minimum(values.long(), self.highest) + self.offsets
            zeros = torch.zeros(*values.shape[:-1], self.one_hot_width, device=values.device)
            return zeros.scatter_(-1, hot, 1.0)
        if self.peak == 1:
            return values.float()
        # A copy even of floats, which an exported graph also gives to the critic.
        floats = values.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return floats.div_(self.peak)


class Flat(nn.Module):
    """Any numeric field as one vector a sample."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.floats, self.is_spatial = Floats(field), field.is_spatial
        channels = field.shape[0]
        self.width = math.prod(field.shape) // channels * (sum(field.sizes) or channels)

    def forward(self, values: Tensor, texts: object = None) -> Tensor:
        channels_last = values.permute(0, 2, 3, 1) if self.is_spatial else values
        return self.floats.forward(channels_last).flatten(1)
