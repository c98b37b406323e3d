"""Recurrent layers, scanned through time and cleared at the start of each episode."""

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """A GRU or an LSTM. Its output is concatenated with its input, as a skip connection."""

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, size) if kind == "gru" else nn.LSTMCell(inputs, size)
        self.size = size
        self.carry_size = size if kind == "gru" else 2 * size
        for name, parameter in self.cell.named_parameters():
            nn.init.zeros_(parameter) if "bias" in name else nn.init.orthogonal_(parameter)
        with torch.no_grad():  # in both cells the second gate keeps the past; open it
            self.cell.bias_hh[size : 2 * size] = 1

    def forward(self, features: Tensor, starts: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return each step's output and hidden state, from [time·batch, F] features.

        `starts` is [time, batch], and `hidden` is the state before the first step.
        """
        hidden_states = []
        for inputs, start in zip(features.reshape(*starts.shape, -1), starts, strict=True):
            hidden = hidden.masked_fill(start[:, None], 0)
            if isinstance(self.cell, nn.GRUCell):
                hidden = self.cell(inputs, hidden)
            else:
                hidden = torch.cat(self.cell(inputs, hidden.chunk(2, dim=1)), dim=1)
            hidden_states.append(hidden)
        after = torch.cat(hidden_states)
        return torch.cat([features, after[:, : self.size]], dim=1), after
