"""From the fields of an observation to one vector of features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from outrider.config.settings import NetworkSettings
from outrider.config.values import resolved
from outrider.core.fields import Field
from outrider.nets.convolutions import NATURE, ConvStack, Impala, is_picture, small_convs
from outrider.nets.layers import Flat, Floats, Linear, Tensors, dense, join
from outrider.nets.words import WordEncoder

ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "relu": nn.ReLU}


def encoder_for(fields: Sequence[Field]) -> str:
    """What `auto` stands for."""
    if any(map(is_picture, fields)):
        return "nature"
    return "grid" if any(field.is_spatial for field in fields) else "mlp"


class Encoder(nn.Module):
    """Convolves images and grids, flattens numbers, reads texts, and mixes all in dense layers.

    Texts also rescale each channel of the convolved features, so that a mission can say what to
    look for.
    """

    def __init__(self, fields: Sequence[Field], settings: NetworkSettings) -> None:
        super().__init__()
        texts = [field for field in fields if field.kind == "text"]
        others = [field for field in fields if field.kind != "text"]
        text_width = len(texts) * WordEncoder.width
        self.text_names, self.names = ([each.name for each in part] for part in (texts, others))
        self.readers = nn.ModuleList(
            WordEncoder(settings.vocabulary_size, field.shape[0]) for field in texts
        )
        self.parts = nn.ModuleList(
            _Spatial(field, settings, text_width) if _is_convolved(field, settings) else Flat(field)
            for field in others
        )
        width = text_width + sum(_width(part) for part in self.parts)
        widths = [width, *resolved(settings.hidden)]
        self.dense = dense(widths, ACTIVATIONS[settings.activation], settings.layer_norm)

    def skip_zeros(self) -> None:
        """Switch that path on, if all that the first dense layer gets comes from ReLUs."""
        is_rectified = not self.readers and all(isinstance(part, _Spatial) for part in self.parts)
        if is_rectified and isinstance(first := next(iter(self.dense), None), Linear):
            first.skip_zeros = True

    def forward(self, observations: Tensors) -> Tensor:
        texts = [
            read(observations[name])
            for name, read in zip(self.text_names, self.readers, strict=True)
        ]
        parts = [
            part(observations[name], texts)
            if isinstance(part, _Spatial)
            else part(observations[name])
            for name, part in zip(self.names, self.parts, strict=True)
        ]
        features: Tensor = self.dense(join(parts + texts))
        return features


class _Spatial(nn.Module):
    def __init__(self, field: Field, settings: NetworkSettings, text_width: int) -> None:
        super().__init__()
        channels, side = sum(field.sizes) or field.shape[0], min(field.shape[1:])
        self.stack: nn.Module
        if settings.encoder == "impala":
            self.stack = Impala(Floats(field), channels, settings.layer_norm)
        else:
            is_nature = settings.encoder == "nature" and is_picture(field)
            self.stack = ConvStack(
                Floats(field), channels, NATURE if is_nature else small_convs(side)
            )
        with torch.no_grad():
            features = self.stack(torch.zeros(1, *field.shape, dtype=torch.uint8))
        self.width = features.numel()
        self.gate = Linear(text_width, features.shape[-1], 0.5) if text_width else None

    def forward(self, images: Tensor, texts: list[Tensor]) -> Tensor:
        features: Tensor = self.stack(images)
        if self.gate is not None:
            features = features * (1 + self.gate(join(texts)))[:, None, None]
        return features.flatten(1)


def _is_convolved(field: Field, settings: NetworkSettings) -> bool:
    return field.is_spatial and settings.encoder != "mlp" and min(field.shape[1:]) >= 3


def _width(part: nn.Module) -> int:
    assert isinstance(part, Flat | _Spatial)
    return part.width
