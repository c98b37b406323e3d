"""Texts as the hashes of their words, which needs no state and agrees across processes."""

import re
from functools import lru_cache
from itertools import cycle
from operator import mul

import numpy as np

MAX_WORDS = 64
# A word's hash is a weighted sum of its bytes, which an exported graph can compute too.
WORD = re.compile(rb"[a-z0-9_\x80-\xff]+")
HASHES = 2**31 - 2
BYTE_WEIGHTS = tuple(pow(742_938_285, place + 1, 2**31 - 1) for place in range(32))


@lru_cache(maxsize=4096)
def hash_words(text: str | bytes, length: int) -> bytes:
    """The positive int32 hashes of the first `length` words, padded with zeros."""
    words = WORD.findall((text if isinstance(text, bytes) else text.encode()).lower())
    hashes = [1 + sum(map(mul, word, cycle(BYTE_WEIGHTS))) % HASHES for word in words[:length]]
    return np.array(hashes + [0] * (length - len(hashes)), np.int32).tobytes()
