"""Reading an observation inside an exported graph, by the rule of `spaces.reading`."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from outrider.spaces.fields import Field
from outrider.spaces.words import BYTE_WEIGHTS, HASHES, PATTERNS, Split


def read(field: Field, values: Tensor) -> Tensor:
    """`reading.read` and `Field.is_invalid`. The runtime itself refuses other shapes and dtypes."""
    if field.kind == "text":
        values = values.long()
        if field.ignores_case:
            values = torch.tensor([*bytes(range(256)).lower()])[values]
        hashes = hash_tokens(values, field.split, field.shape[0] + 1)
        is_too_long = hashes[:, -1:] * (field.split != "words") > 0
        return _refusing(hashes[:, :-1], is_too_long)
    if field.channels_last:
        values = values.movedim(-1, -3)
    values = values.reshape(-1, *field.shape)
    if field.offset is not None:
        values = values if values.is_floating_point() else values.long()
        values = values - torch.from_numpy(field.offset).to(values.dtype)
    values = values.long() if field.sizes else values.float()
    if field.kind == "category":
        values = values - torch.tensor(field.starts or 0)
        return _refusing(values, (values < 0) | (values >= torch.tensor(field.sizes)))
    return _refusing(values, ~values.isfinite()) if field.dtype == np.float32 else values


def hash_tokens(text: Tensor, split: Split, length: int) -> Tensor:
    """From zero-padded UTF-8 bytes to the hashes of the first `length` tokens."""
    text, begins = _tokenize(text, split)
    is_kept = (text > 0).long()
    token, place = (begins.cumsum(1) * is_kept).clamp(max=length + 1), is_kept.cumsum(1)
    blank = text.new_zeros(text.shape[0], length + 2)  # also for the gaps, and the tokens too many
    in_its_token = place - blank.scatter_add(1, token, place * begins).gather(1, token)
    terms = text * torch.tensor(BYTE_WEIGHTS)[in_its_token % len(BYTE_WEIGHTS)]
    sums = blank.scatter_add(1, token, terms)[:, 1:-1]
    return torch.where(sums > 0, 1 + sums % HASHES, 0)


def _tokenize(text: Tensor, split: Split) -> tuple[Tensor, Tensor]:
    """Return the bytes, with 0 for those in no token, and a 1 where each token begins."""
    every = [bytes([byte]) for byte in range(256)]
    if split == "words":
        letters = torch.tensor([int(bool(PATTERNS[split].match(each))) for each in every])[text]
        text = text * letters
    else:
        letters = torch.tensor([int(split == "tokens" and each.isalpha()) for each in every])[text]
    padded = functional.pad(letters, (1, 1))
    before, after = padded[:, :-2], padded[:, 2:]
    text = text * (1 - (text == ord(" ")).long() * before * after)
    continues = (text // 64 == 2).long() * (split != "words")  # a later byte of a character
    return text, (text > 0).long() * (1 - letters * before) * (1 - continues)


def _refusing(values: Tensor, invalid: Tensor) -> Tensor:
    """ONNX cannot raise an error, but a runtime refuses to take the top two of one number.

    It checks that on the host. An index that is out of bounds would pass on CUDA.
    """
    count = 1 + invalid.any().long().reshape(1)
    zero, _ = torch.onnx.ops.symbolic_multi_out(
        "TopK", (torch.zeros(1), count), dtypes=(torch.float32, torch.long), shapes=((1,), (1,))
    )
    return values + zero.to(values.dtype)
