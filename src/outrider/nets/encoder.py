"""From the fields of an observation to one vector of features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from outrider.nets.convolutions import (
    NATURE,
    ConvStack,
    Impala,
    is_picture,
    small_convs,
    tiled_convs,
)
from outrider.nets.layers import Flat, Floats, Linear, Tensors, Variant, dense, join
from outrider.nets.words import WordEncoder
from outrider.settings.learning import NetworkSettings
from outrider.settings.values import resolved
from outrider.spaces.fields import Field

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
}


def encoder_for(fields: Sequence[Field]) -> str:
    """Return the encoder that `auto` chooses for these fields."""
    if any(map(is_picture, fields)):
        return "nature"
    return "grid" if any(field.is_spatial for field in fields) else "mlp"


class Encoder(nn.Module):
    """Convolves images and grids, flattens numbers, reads texts, and mixes all in dense layers.

    Texts also rescale each channel of the convolved features (FiLM, Perez et al. 2018), so that a
    mission can say what to look for.
    """

    def __init__(
        self, fields: Sequence[Field], settings: NetworkSettings, variant: Variant
    ) -> None:
        super().__init__()
        texts = [field for field in fields if field.kind == "text"]
        others = [field for field in fields if field.kind != "text"]
        text_width = len(texts) * WordEncoder.width
        self.text_names = [field.name for field in texts]
        self.names = [field.name for field in others]
        self.readers = nn.ModuleList(
            variant(WordEncoder)(settings.vocabulary_size, field.shape[0]) for field in texts
        )
        parts = [
            ImageEncoder(f, settings, text_width) if _is_convolved(f, settings) else Flat(f)
            for f in others
        ]
        self.parts = nn.ModuleList(parts)
        self.widths = {name: part.width for name, part in zip(self.names, parts, strict=True)}
        self.widths |= dict.fromkeys(self.text_names, WordEncoder.width)
        widths = [sum(self.widths.values()), *resolved(settings.hidden)]
        self.dense = dense(widths, ACTIVATIONS[settings.activation], settings.layer_norm)

    def forward(self, observations: Tensors) -> Tensor:
        readers = zip(self.text_names, self.readers, strict=True)
        texts = [read(observations[name]) for name, read in readers]
        others = zip(self.names, self.parts, strict=True)
        parts = [part(observations[name], texts) for name, part in others]
        features: Tensor = self.dense(join(parts + texts))
        return features


class ImageEncoder(nn.Module):
    def __init__(self, field: Field, settings: NetworkSettings, text_width: int) -> None:
        super().__init__()
        channels, side = sum(field.sizes) or field.shape[0], min(field.shape[1:])
        self.stack: nn.Module
        if settings.encoder == "impala":
            self.stack = Impala(Floats(field), channels, settings.layer_norm)
        else:
            convs = small_convs(side)
            if settings.encoder == "nature" and is_picture(field):
                convs = tiled_convs(settings.tile) if settings.tile else NATURE
                convs = tuple(c._replace(channels=c.channels * settings.conv_scale) for c in convs)
            self.stack = ConvStack(Floats(field), channels, convs)
        with torch.no_grad():
            features = self.stack(torch.zeros(1, *field.shape, dtype=torch.uint8))
        self.convolved, own = features.numel(), settings.image_features
        self.dense, self.width = (
            dense([self.convolved, own] * bool(own), nn.ReLU),
            own or self.convolved,
        )
        self.gate = Linear(text_width, features.shape[-1], 0.5) if text_width else None

    def forward(self, images: Tensor, texts: list[Tensor]) -> Tensor:
        features: Tensor = self.stack(images)
        if self.gate is not None:
            features = features * (1 + self.gate(join(texts)))[:, None, None]
        flat: Tensor = self.dense(features.flatten(1))
        return flat


def _is_convolved(field: Field, settings: NetworkSettings) -> bool:
    return field.is_spatial and settings.encoder != "mlp" and min(field.shape[1:]) >= 3
