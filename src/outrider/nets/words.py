"""Reading short texts, such as missions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from outrider.system.communicator import Synchronized

UNUSED = torch.iinfo(torch.int32).max


class Vocabulary(nn.Module, Synchronized):
    """Numbers word hashes from 1 in the order learned. Padding and unknown words give 0.

    Like a normaliser it changes only between rollouts, and it is saved with the weights.
    """

    hashes: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("hashes", torch.full((size,), UNUSED, dtype=torch.int32))

    def forward(self, words: Tensor) -> Tensor:
        ordered, numbers = self.hashes.sort()
        places = torch.searchsorted(ordered, words).clamp_(max=len(ordered) - 1)
        return torch.where(ordered[places] == words, numbers[places] + 1, 0)

    def measure(self, words: Tensor, counts: Tensor) -> set[int]:
        """Return the words of a chunk that are not yet known."""
        given = words.cpu().numpy()
        return set(given[given > 0].tolist()).difference(self.hashes.tolist())

    def update(self, measured: Sequence[set[int]]) -> None:
        """Learn new words while there is room."""
        words = set().union(*self.comm.all_gather(set().union(*measured)))
        with self.comm.exclusive(self):
            known = self.hashes[self.hashes != UNUSED].tolist()
            hashes = [*known, *sorted(words - set(known))][: len(self.hashes)]
            self.hashes[: len(hashes)] = self.hashes.new_tensor(hashes)


class WordEncoder(nn.Module):
    """The sum of a text's word vectors, each multiplied by a learned vector for its position.

    Positions count known words only, so an unknown word changes nothing at all.
    """

    width = 32

    def __init__(self, vocabulary_size: int, max_words: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary_size + 1, self.width, padding_idx=0)
        self.positions = nn.Embedding(max_words + 1, self.width)
        nn.init.normal_(self.positions.weight, mean=1, std=0.3)

    def forward(self, numbers: Tensor) -> Tensor:
        positions = (numbers > 0).cumsum(1)
        total: Tensor = (self.words(numbers) * self.positions(positions)).sum(1)
        return total * positions[:, -1:].clamp(min=1).rsqrt()
