"""Convolutional stages, from stored [batch, C, H, W] values to [batch, H', W', C'] features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.nets.layers import orthogonal
from outrider.spaces.fields import Field


class Conv(NamedTuple):
    channels: int
    kernel: int
    stride: int


NATURE = (Conv(32, 8, 4), Conv(64, 4, 2), Conv(64, 3, 1))
NATURE_MIN_SIDE = 36
TILES_READ = 3  # the side of the second window over a tiled picture


def is_picture(field: Field) -> bool:
    """Return whether a field is an image that is large enough for the Nature convolutions."""
    return field.kind == "image" and min(field.shape[1:]) >= NATURE_MIN_SIDE


def small_convs(side: int) -> tuple[Conv, ...]:
    """Return two 2×2 convolutions for a grid. The first is strided for a larger image."""
    if side > 16:
        return (Conv(16, 2 * (side // 12), side // 12), Conv(32, 2, 2))
    return (Conv(16, 2, 1), Conv(32, 2, 1))


def tiled_convs(tile: int) -> tuple[Conv, ...]:
    """Return convolutions that read tile by tile, so that a tile looks the same everywhere."""
    return (Conv(32, tile, tile), Conv(32, TILES_READ, 1))


class ConvStack(nn.Module):
    """Unpadded convolutions with a (leaky) ReLU after each, on `floats` of each pixel."""

    def __init__(
        self, floats: nn.Module, channels: int, convs: Sequence[Conv], leak: float = 0.0
    ) -> None:
        super().__init__()
        self.floats, self.leak = floats, leak
        inputs = [channels, *(conv.channels for conv in convs[:-1])]
        self.convs = nn.ModuleList(
            orthogonal(nn.Conv2d(width, *conv)) for width, conv in zip(inputs, convs, strict=True)
        )

    def forward(self, images: Tensor) -> Tensor:
        # Channels stay last in memory, which is faster.
        features: Tensor = self.floats(images.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        for conv in self.convs:
            features = conv(features)
            features = (
                functional.leaky_relu_(features, self.leak) if self.leak else features.relu_()
            )
        return features.permute(0, 2, 3, 1)


class Impala(nn.Module):
    """Three stages of a convolution, a max-pool and two residual blocks (Espeholt et al. 2018)."""

    def __init__(self, floats: nn.Module, channels: int, normalized: bool) -> None:
        super().__init__()
        self.floats = floats
        self.stages = nn.Sequential()
        for stage, width in enumerate((16, 32, 32)):
            self.stages.append(_conv3(channels, width, normalized and stage > 0))
            self.stages.append(nn.MaxPool2d(3, stride=2, padding=1))
            self.stages.extend([_Residual(width, normalized), _Residual(width, normalized)])
            channels = width

    def forward(self, images: Tensor) -> Tensor:
        inputs = self.floats(images.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return torch.relu(self.stages(inputs)).permute(0, 2, 3, 1)


class _Residual(nn.Module):
    def __init__(self, channels: int, normalized: bool) -> None:
        super().__init__()
        # Small gains keep the scale of features steady through six blocks.
        first, second = (_conv3(channels, channels, normalized, gain) for gain in (1.0, 0.5))
        self.branch = nn.Sequential(nn.ReLU(), first, nn.ReLU(), second)

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.branch(features))


def _conv3(inputs: int, outputs: int, normalized: bool, gain: float = 1.0) -> nn.Module:
    conv = orthogonal(nn.Conv2d(inputs, outputs, 3, padding=1), gain)
    return nn.Sequential(nn.GroupNorm(1, inputs), conv) if normalized else conv
