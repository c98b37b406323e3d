"""Texts as the hashes of their tokens, which needs no state and agrees across processes."""

import re
from functools import lru_cache
from itertools import cycle
from operator import mul
from typing import Literal, TypeAlias

import numpy as np

Split: TypeAlias = Literal["tokens", "characters", "words"]

MAX_TOKENS = 4096
CHARACTER = rb"[^\0\x80-\xbf][\x80-\xbf]*"  # in UTF-8
PATTERNS: dict[Split, re.Pattern[bytes]] = {
    # Each run of letters and each other character. Only a space between two letters is left out.
    "tokens": re.compile(rb"[A-Za-z]+|(?!(?<=[A-Za-z]) [A-Za-z])" + CHARACTER),
    "characters": re.compile(CHARACTER),
    # It loses signs, and all beyond the field's length, so only stored agents have it.
    "words": re.compile(rb"[a-z0-9_\x80-\xff]+"),
}
# A token's hash is a weighted sum of its bytes, which an exported graph can compute too.
HASHES = 2**31 - 2
BYTE_WEIGHTS = tuple(pow(742_938_285, place + 1, 2**31 - 1) for place in range(32))


@lru_cache(maxsize=4096)
def hash_tokens(text: str | bytes, split: Split, length: int, ignores_case: bool) -> bytes:
    """Return a positive int32 hash for each token, padded with zeros to at least `length`."""
    data = text if isinstance(text, bytes) else text.encode()
    tokens = PATTERNS[split].findall(data.lower() if ignores_case else data)
    tokens = tokens[:length] if split == "words" else tokens
    hashes = [1 + sum(map(mul, token, cycle(BYTE_WEIGHTS))) % HASHES for token in tokens]
    return np.array(hashes + [0] * (length - len(hashes)), np.int32).tobytes()
