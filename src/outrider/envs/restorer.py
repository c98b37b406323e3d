"""Putting a snapshot's records back into the live objects."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from types import FunctionType
from typing import Any

import numpy as np

from outrider.envs import objects
from outrider.envs.objects import COLLECTIONS, GENERATORS, SCALARS, TABLES
from outrider.envs.snapshots import AS_MADE, TEXTS, Snapshot, first_items
from outrider.types import State

KINDS: dict[str, Any] = {kind.__name__: kind for kind in (*COLLECTIONS, *TABLES, *GENERATORS)}
PARSERS = {kind.__name__: parse for kind, parse in TEXTS.items()} | {"bytes": bytes.fromhex}


class _OpaqueError(Exception):
    """A value is not plain data, so the one in its place stays."""


class Restorer:
    """Originals are changed in place, and all other objects are made anew. No code is imported."""

    def __init__(self, now: Snapshot, changes: State) -> None:
        self.originals, self.now, self.changes = now.originals, now, changes
        self._made: dict[str, Any] = {}
        self._in_use = {name: self.originals.get(name) for name in now.reached if name}  # alive

    def restore(self) -> bool:
        """Put the changes back. Return False if an array was changed of which no copy was kept."""
        originals, is_whole = self.originals, True
        for name in self.now.changes | self.changes:
            if name in self._in_use and name not in originals.shared:
                value, record = originals.get(name), self._record(name)
                is_whole &= record is not None
                if record and value is not None and record[0] == originals.kind_of(value):
                    with self._unless_opaque():
                        self._fill(value, record[0], record[1], is_original=True)
        return is_whole

    def _record(self, name: str) -> Any:
        """Return the object's record, with the entries that are as made filled in."""
        first, record = self.originals.records.get(name), self.changes.get(name)
        if not (first and record and first[0] == record[0]):
            return record or first
        if ":" in record[0] or KINDS.get(record[0]) in TABLES:
            (keys, values, factory), own = record[1], first_items(first)
            if isinstance(values, list):
                pairs = zip(keys, values, strict=True)
                values = [own.get(key, e) if _is_as_made(e) else e for key, e in pairs]
            return [record[0], [keys, values, factory]]
        return record

    @contextmanager
    def _unless_opaque(self) -> Iterator[None]:
        count = len(self._made)
        try:
            yield
        except _OpaqueError:
            while len(self._made) > count:  # they may refer to a half-made object
                self._made.popitem()

    def _fill(self, value: Any, kind: str, content: Any, is_original: bool) -> None:
        if kind in ("ndarray", "Tensor"):
            array, saved = value.numpy() if kind == "Tensor" else value, _array(*content)
            if array.flags.writeable and array.shape == saved.shape:
                array[...] = saved
        elif isinstance(value, COLLECTIONS):
            items = self._items(content[0])
            value.clear()
            value.update(items) if isinstance(value, set) else value.extend(items)
        elif type(value) in TABLES or ":" in kind:
            self._fill_table(value, content, is_original)
        else:
            objects.load_generator(value, content)

    def _fill_table(self, value: Any, content: Any, is_original: bool) -> None:
        """Fill a dict with its items, or an object with its attributes."""
        live = dict(value) if isinstance(value, dict) else objects.attributes(value)
        keys, table = self._items(content[0]), {}
        if not is_original or isinstance(content[1], np.ndarray):
            table = dict(zip(keys, self._items(content[1]), strict=True))
        for key, item in () if table else zip(keys, content[1], strict=True):
            if key in live:
                table[key] = live[key]
            with self._unless_opaque():
                table[key] = self._decode(item)
        # A window or a connection that has been opened since then stays open.
        table |= {k: e for k, e in live.items() if table.get(k) is None and self._is_handle(e)}
        if isinstance(value, dict):
            value.clear()
            for key, item in table.items():
                value[key] = item
            return
        for key in live.keys() - table.keys():
            object.__delattr__(value, key)
        for key, item in table.items():
            object.__setattr__(value, key, item)

    def _is_handle(self, value: Any) -> bool:
        is_data = isinstance(value, (*SCALARS, *TEXTS, bytes, tuple, frozenset, Enum, np.generic))
        return hasattr(type(value), "__del__") or not (is_data or self.originals.kind_of(value))

    def _items(self, items: Any) -> list[Any]:
        return items.tolist() if isinstance(items, np.ndarray) else [*map(self._decode, items)]

    def _decode(self, item: Any) -> Any:
        if type(item) in SCALARS:
            return item
        match item:
            case ["object", name]:
                return self._object(name)
            case ["scalar", dtype, text]:
                return np.frombuffer(bytes.fromhex(text), dtype)[0]
            case ["tuple", "builtins:frozenset", items]:
                return frozenset(self._items(items))
            case ["tuple", name, items]:
                return tuple.__new__(self._class(name), self._items(items))
            case ["enum", name, member] if member in getattr(self._class(name), "__members__", ()):
                return self._class(name)[member]
            case ["view", name, shape, dtype, offset, strides] if not np.dtype(dtype).hasobject:
                return np.ndarray(shape, dtype, self._object(name), offset, strides)
            case [kind, text]:
                return PARSERS[kind](text)
        raise _OpaqueError

    def _object(self, name: str) -> Any:
        value, record = self.originals.get(name), self._record(name)
        if name in self._made:
            return self._made[name]
        if value is not None and (name in self._in_use or isinstance(value, FunctionType)):
            return value
        # One that has gone out of use may hold a handle that its engine has since freed.
        if record is None:
            raise _OpaqueError
        if value is None or record[0] != self.originals.kind_of(value):
            value = self._blank(*record)
        self._made[name] = value
        self._fill(value, record[0], record[1], is_original=False)
        return value

    def _blank(self, kind: str, content: Any) -> Any:
        match kind:
            case "ndarray":
                return _array(*content).copy()
            case "Tensor":
                return sys.modules["torch"].tensor(_array(*content))
            case "TorchGenerator":
                return sys.modules["torch"].Generator()
            case "Generator" | "RandomState":
                bits = {e.__name__: e for e in np.random.BitGenerator.__subclasses__()}
                return KINDS[kind](bits[content["bit_generator"]](0))
            case "deque":
                return deque(maxlen=content[1])
            case "defaultdict":
                return defaultdict(self._decode(content[2]))
        if kind in KINDS:
            return KINDS[kind]()
        if not objects.is_users_class(own := self._class(kind), self.originals.packages):
            raise _OpaqueError
        return own.__new__(own)

    def _class(self, name: str) -> Any:
        """Find a class among those that are already defined."""
        due: list[type] = [] if name in self.originals.classes else [object]
        for kind in due:
            if f"{kind.__module__}:{kind.__qualname__}" == name:
                self.originals.classes[name] = kind
            due += type.__subclasses__(kind)
        if name not in self.originals.classes:
            raise _OpaqueError
        return self.originals.classes[name]


def _is_as_made(item: Any) -> bool:
    return isinstance(item, list) and item[:1] == AS_MADE


def _array(dtype: str, shape: list[int], data: Any) -> Any:
    return data.view(dtype).reshape(shape)
