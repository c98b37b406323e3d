"""numba's cache on disk, made so that a missing, read-only or damaged file only costs a compile."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache


class CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A function's index and data files. What is not whole counts as absent, and is overwritten.

    Damaged machine code would load and then crash, so data has a checksum. It also holds its key,
    since two processes that write at once may give one file name to different signatures or CPUs.
    """

    def save(self, key: Any, data: Any) -> None:
        entry = self._dump((key, data))
        super().save(key, (self._checksum(entry), entry))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling garbage can raise anything
            checksum, entry = super().load(key)
            if checksum == self._checksum(entry):
                saved_key, data = pickle.loads(entry)
                return data if saved_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            index = super()._load_index()
            if set(index.values()) == {self._data_name(i + 1) for i in range(len(index))}:
                return index
        return {}

    def _checksum(self, entry: bytes) -> bytes:
        return hashlib.sha256(repr((self._version, self._source_stamp)).encode() + entry).digest()


class Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, ValueError):  # such as a full disk
            super().save_overload(signature, compiled)


def cache_for(function: Callable[..., Any]) -> Any:
    """Return the function's cache, or one that keeps nothing if no folder can be written."""
    try:
        return Cache(function)
    except (RuntimeError, OSError):
        return NullCache()
