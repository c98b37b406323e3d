"""Recurrent layers, scanned through time and cleared at the start of each episode."""

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """A GRU or an LSTM. Its output is set beside its input, so the present is never forgotten."""

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, size) if kind == "gru" else nn.LSTMCell(inputs, size)
        self.size = size
        self.carry_size = size if kind == "gru" else 2 * size
        for name, parameter in self.cell.named_parameters():
            nn.init.zeros_(parameter) if "bias" in name else nn.init.orthogonal_(parameter)
        with torch.no_grad():  # in both cells the second gate keeps the past; open it
            self.cell.bias_hh[size : 2 * size] = 1

    def forward(self, features: Tensor, starts: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """Features [time·batch, F] and starts [time, batch] give outputs and each step's carry."""
        carries = []
        for inputs, start in zip(features.reshape(*starts.shape, -1), starts, strict=True):
            carry = carry.masked_fill(start[:, None], 0)
            if isinstance(self.cell, nn.GRUCell):
                carry = self.cell(inputs, carry)
            else:
                carry = torch.cat(self.cell(inputs, carry.chunk(2, dim=1)), dim=1)
            carries.append(carry)
        after = torch.cat(carries)
        return torch.cat([features, after[:, : self.size]], dim=1), after
