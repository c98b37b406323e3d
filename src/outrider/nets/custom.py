"""A user's own encoder, fitted to the place of the built-in one."""

from collections.abc import Sequence

from torch import Tensor, nn

from outrider.nets.layers import Floats, Tensors
from outrider.spaces.fields import Field


class CustomEncoder(nn.Module):
    """Hands the user's module float tensors: one for a plain space, a dict by name otherwise.

    Images are channels-first and from 0 to 1, categories and grid cells are one-hot, and texts
    are word numbers with 0 for padding.
    """

    def __init__(self, fields: Sequence[Field], module: nn.Module) -> None:
        super().__init__()
        self.fields, self.module = fields, module
        self.floats = nn.ModuleList(Floats(field) for field in fields)

    def forward(self, observations: Tensors) -> Tensor:
        inputs = {}
        for field, floats in zip(self.fields, self.floats, strict=True):
            values = observations[field.name]
            if field.is_spatial:
                values = floats(values.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).contiguous()
            elif field.kind != "text":
                values = floats(values)
            inputs[field.name] = values
        features: Tensor = self.module(inputs if self.fields[0].path else inputs["observation"])
        return features
