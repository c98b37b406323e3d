"""Putting a snapshot's entries back into the live objects."""

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from enum import Enum
from types import FunctionType
from typing import Any

import numpy as np

from outrider.envs.introspection.objects import attributes, is_users_class
from outrider.envs.introspection.snapshots import COLLECTIONS, KINDS, SCALARS, TEXTS, Snapshot
from outrider.types import State

PARSERS: dict[str, Any] = {kind.__name__: getattr(kind, "fromisoformat", kind) for kind in TEXTS}


class _OpaqueError(Exception):
    """A saved value was not plain data, so the live one in its place stays."""


class Restorer:
    """Changes the originals in place, and makes all other objects anew. It imports no code."""

    def __init__(self, now: Snapshot, changes: State) -> None:
        self._originals = originals = now.originals
        self._entries, self._stale = originals.entries | changes, now.changes | changes
        # An original that has gone out of use may hold a handle that its engine has since freed.
        self._objects = {
            name: value
            for name, reference in originals.references.items()
            if isinstance(value := reference(), FunctionType) or name in now.in_use
        }

    def restore(self) -> bool:
        """Put the changes back. Return False if an array has changed of which no copy was kept."""
        names = {key.partition("@")[0] for key in self._stale} - self._originals.shared
        for name in sorted(names & self._objects.keys() & self._entries.keys()):
            if self._entries[name][0] == self._originals.kind_of(self._objects[name]):
                self._attempt(self._fill, self._objects[name], name)
        arrays = (key for key in self._stale if key.endswith("@") and key in self._originals.hashes)
        return all(key in self._entries for key in arrays)

    def _attempt(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return a list of the function's result, which is empty if it met an opaque value."""
        count = len(self._objects)
        try:
            return [function(*arguments)]
        except _OpaqueError:
            while len(self._objects) > count:  # they may refer to a half-made object
                self._objects.popitem()
            return []

    def _fill(self, value: Any, name: str, is_new: bool = False) -> None:
        kind, content = self._entries[name]
        if kind in ("ndarray", "Tensor"):
            array, saved = value.numpy() if kind == "Tensor" else value, self._array(name)
            if array.flags.writeable and array.shape == saved.shape:
                array[...] = saved
        elif isinstance(value, COLLECTIONS):
            items = self._items(content[0])
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(items)
        elif isinstance(value, dict):
            saved = content[1].tolist() if isinstance(content[1], np.ndarray) else content[1]
            table = self._table(zip(self._items(content[0]), saved, strict=True), value, is_new)
            value.clear()
            for key, item in table.items():
                value[key] = item
        elif ":" in kind:
            pairs = ((key, self._entries.get(f"{name}@{key}", ["opaque"])) for key in content)
            table = self._table(pairs, live := attributes(value), is_new)
            for key in live.keys() - table.keys():
                object.__delattr__(value, key)
            for key, item in table.items():
                object.__setattr__(value, key, item)
        elif kind == "Generator":
            value.bit_generator.state = content
        elif kind == "Random":
            value.setstate((content[0], tuple(content[1].tolist()), content[2]))
        else:
            is_numpy = kind == "RandomState"
            value.set_state(content if is_numpy else sys.modules["torch"].tensor(content))

    def _table(self, pairs: Iterable[tuple[Any, Any]], live: State, is_new: bool) -> State:
        """Return the decoded items of a dict or attributes of an object, which now has `live`."""
        table = {}
        for key, item in pairs:
            if decoded := self._attempt(self._decode, item):
                table[key] = decoded[0]
            elif key in live:
                table[key] = live[key]
            elif is_new:
                raise _OpaqueError
        # A window or a connection that has been opened since the snapshot stays open.
        return table | {
            k: v for k, v in live.items() if table.get(k) is None and self._is_handle(v)
        }

    def _is_handle(self, value: Any) -> bool:
        is_data = isinstance(value, (*SCALARS, *TEXTS, bytes, tuple, frozenset, Enum, np.generic))
        return hasattr(type(value), "__del__") or not (is_data or self._originals.kind_of(value))

    def _items(self, items: Any) -> list[Any]:
        return items.tolist() if isinstance(items, np.ndarray) else [*map(self._decode, items)]

    def _array(self, name: str) -> Any:
        if f"{name}@" not in self._entries:
            raise _OpaqueError
        dtype, shape = self._entries[name][1]
        return self._entries[f"{name}@"].view(dtype).reshape(shape)

    def _decode(self, item: Any) -> Any:
        match item:
            case _ if type(item) in SCALARS:
                return item
            case ["object", name]:
                if name not in self._objects:
                    self._objects[name] = self._blank(name)
                    self._fill(self._objects[name], name, is_new=True)
                return self._objects[name]
            case ["scalar", dtype, text]:
                return np.frombuffer(bytes.fromhex(text), dtype)[0]
            case ["tuple", "builtins:frozenset", items]:
                return frozenset(self._items(items))
            case ["tuple", name, items]:
                return tuple.__new__(self._class(name), self._items(items))
            case ["enum", name, member] if member in getattr(self._class(name), "__members__", ()):
                return self._class(name)[member]
            case ["view", name, shape, dtype, offset, strides] if not np.dtype(dtype).hasobject:
                return np.ndarray(shape, dtype, self._decode(["object", name]), offset, strides)
            case [kind, text]:
                return bytes.fromhex(text) if kind == "bytes" else PARSERS[kind](text)
        raise _OpaqueError

    def _blank(self, name: str) -> Any:
        """Return a new object of an entry's kind, for `_fill`."""
        match self._entries.get(name):
            case ["ndarray", _]:
                return np.empty_like(self._array(name))
            case ["Tensor", _]:
                return sys.modules["torch"].tensor(self._array(name))
            case ["TorchGenerator", _]:
                return sys.modules["torch"].Generator()
            case ["Generator" | "RandomState" as kind, state]:
                bits = {cls.__name__: cls for cls in np.random.BitGenerator.__subclasses__()}
                return KINDS[kind](bits[state["bit_generator"]](0))
            case ["deque", [_, maxlen]]:
                return deque(maxlen=maxlen)
            case ["defaultdict", [_, _, factory]]:
                return defaultdict(self._decode(factory))
            case [kind, _] if kind in KINDS:
                return KINDS[kind]()
            case [kind, _] if is_users_class(cls := self._class(kind), self._originals.packages):
                return cls.__new__(cls)
        raise _OpaqueError

    def _class(self, name: str) -> Any:
        """Return the class of this name among those that are already defined."""
        classes = self._originals.classes
        queue: list[type] = [] if name in classes else [object]
        for cls in queue:
            if f"{cls.__module__}:{cls.__qualname__}" == name:
                classes[name] = cls
            queue += type.__subclasses__(cls)
        if name not in classes:
            raise _OpaqueError
        return classes[name]
