"""Telling equal observations apart from different ones without keeping their bytes."""

import numpy as np
from xxhash import xxh3_64_intdigest

from outrider.types import Arrays


def fingerprints(batch: Arrays) -> list[int]:
    """A 64-bit hash of each row. Among 100,000 different rows, a clash has a chance of 3e-10."""
    parts = [array.reshape(len(array), -1).view(np.uint8) for array in batch.values()]
    rows = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    return list(map(xxh3_64_intdigest, rows))
