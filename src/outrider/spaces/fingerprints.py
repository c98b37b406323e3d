"""Telling equal observations apart from different ones without keeping their bytes."""

import numpy as np
from xxhash import xxh3_64_intdigest

from outrider.types import Arrays


def fingerprints(batch: Arrays) -> list[int]:
    """Return a 64-bit hash of each row. Among 100,000 rows, a collision has a chance of 3e-10."""
    arrays = [*batch.values()]
    if len(arrays) > 1:
        arrays = [np.hstack([part.reshape(len(part), -1).view(np.uint8) for part in arrays])]
    data = arrays[0].tobytes()
    size = len(data) // max(len(arrays[0]), 1)
    return [xxh3_64_intdigest(data[i * size : (i + 1) * size]) for i in range(len(arrays[0]))]
