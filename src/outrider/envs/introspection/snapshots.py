"""Snapshots of the plain data that some objects hold, which a checkpoint stores without pickle.

A snapshot is a flat table. Each mutable object has an entry `NAME: [kind, content]`, whose content
refers to other objects by name, so aliases survive. An attribute has an entry `NAME@attribute` of
its own, and the bytes of an array are in `NAME@`.

The objects that an environment was made with are its originals. A snapshot leaves out their
entries while they are unchanged: a data set is large, and a port may differ after a resume.
"""

import io
import marshal
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from xxhash import xxh3_64_intdigest

from outrider.envs.introspection.objects import (
    GENERATORS,
    attributes,
    generator_state,
    is_users_class,
)
from outrider.types import State

# A cost of 1 is a few microseconds. What costs more than MAX_COST is taken for a constant data set.
ITEMS_PER_COST, BYTES_PER_COST, MAX_COST, MAX_BYTES = 32, 16 << 10, 20_000, 32 << 20
KEPT_BYTES = 4 << 20  # of original arrays as they first were. Of the rest, only a hash is kept
SCALARS = {type(None), bool, int, float, str}
COLLECTIONS, DICTS = (list, set, deque), (dict, OrderedDict, defaultdict, Counter)
KINDS: dict[str, Any] = {kind.__name__: kind for kind in (*COLLECTIONS, *DICTS, *GENERATORS)}
TEXTS = (date, datetime, Decimal, complex, type(Path()))


class Originals:
    """The objects that an environment was made with, each named by the path that led to it."""

    def __init__(self, packages: frozenset[str], sibling: "Originals | None") -> None:
        self.packages, self.sibling = packages, sibling
        self.shared: set[str] = set()  # another environment holds these too, so they are left alone
        self.always_saved: set[str] = set()  # attributes whose first value cannot be relied on
        self.entries: State = {}  # as they first were
        self.hashes: dict[str, int] = {}  # of those entries
        self.classes: dict[str, type] = {}
        self.spare_bytes = KEPT_BYTES
        self.references: dict[str, Callable[[], Any]] = {}
        self._names: dict[int, str] = {}

    def add(self, name: str, value: Any) -> str:
        while name in self.references:
            name += "'"
        try:  # a simulator may have to be freed before the next one starts
            self.references[name] = weakref.ref(value)
        except TypeError:
            self.references[name] = lambda: value
        self._names[id(value)] = name
        if self.sibling and (theirs := self.sibling.name_of(value)):
            self.shared.add(name)
            self.sibling.shared.add(theirs)
        return name

    def name_of(self, value: Any) -> str | None:
        name = self._names.get(id(value))
        return name if name and self.references[name]() is value else None

    def kind_of(self, value: Any) -> str | None:
        """Return the kind of a mutable value's entry, or None if it is not plain data."""
        kind, torch = type(value), sys.modules.get("torch")
        if KINDS.get(kind.__name__) is kind:
            return str(kind.__name__)
        if kind is np.ndarray:
            return "ndarray" if value.dtype.kind in "biufcSUmM" else None
        if torch and kind in (torch.Tensor, torch.Generator) and value.device.type == "cpu":
            with suppress(TypeError, RuntimeError):  # NumPy lacks its dtype, or it has a gradient
                return "TorchGenerator" if kind is torch.Generator else (value.numpy(), "Tensor")[1]
        return self.class_name(kind) if is_users_class(kind, self.packages) else None

    def class_name(self, cls: type) -> str:
        self.classes[name := f"{cls.__module__}:{cls.__qualname__}"] = cls
        return name


class Snapshot:
    """The entries that have changed, under `root`. With `adopt`, new objects become originals."""

    def __init__(self, originals: Originals, root: Any, adopt: bool = False) -> None:
        self.originals, self._adopt = originals, adopt
        self.changes: State = {}
        self.unsaved: list[tuple[Any, str]] = []  # objects and attributes that hide some state
        self.in_use: set[str] = set()  # the originals that were reached
        self.cost = self.num_opaque = 0
        self._names: dict[int, str] = {}
        self._queue: deque[tuple[str, str, Any, Any]] = deque()
        self._attribute: Any = None  # the last one on the way to the value that is being encoded
        self._encode(root, "root")
        while self._queue:
            name, kind, value, self._attribute = self._queue.popleft()
            is_new = name in originals.references and name not in originals.hashes
            self._note(name, [kind, self._content(name, kind, value, is_new)], is_new)

    def _note(self, key: str, entry: Any, is_new: bool) -> None:
        """Add an entry to the changes unless it is as it first was. A new original's is kept."""
        originals, is_array = self.originals, isinstance(entry, np.ndarray)
        if is_new or key in originals.hashes:
            found = xxh3_64_intdigest(entry if is_array else marshal.dumps(entry, 2))
            if is_new:
                originals.hashes[key], size = found, entry.nbytes if is_array else 0
                if size <= originals.spare_bytes:
                    originals.entries[key] = entry.copy() if is_array else entry
                    originals.spare_bytes -= size
            is_same = found == originals.hashes[key]
            if is_same and key.partition("@")[2] not in originals.always_saved:
                return
        self.changes[key] = entry.copy() if is_array else entry

    def _content(self, name: str, kind: str, value: Any, is_new: bool) -> Any:
        """Return the content of an object's entry, and note those of its attributes or bytes."""
        self.cost += 1
        if kind in ("ndarray", "Tensor"):
            array = np.asarray(value.numpy() if kind == "Tensor" else value, order="C")
            self.cost += array.nbytes // BYTES_PER_COST
            self._note(f"{name}@", array.reshape(-1).view(np.uint8), is_new)
            return [array.dtype.str, [*array.shape]]
        if isinstance(value, COLLECTIONS):
            return [self._items([*value], name), getattr(value, "maxlen", None)]
        if isinstance(value, dict):
            keys = self._items([*value], f"{name}.key")
            factory = self._encode(getattr(value, "default_factory", None), f"{name}.factory")
            return [keys, self._items([*value.values()], name), factory]
        if ":" not in kind:
            return generator_state(value)
        own, first, always = attributes(value), self.originals.entries, self.originals.always_saved
        for key in (keys := sorted(own)):
            if type(item := own[key]) not in SCALARS:
                if name in self.originals.references:
                    self._attribute = value, key
                self._note(f"{name}@{key}", self._encode(item, f"{name}.{key}"), is_new)
            elif first.get(f"{name}@{key}", own) is not item or key in always:  # a quick first test
                self._note(f"{name}@{key}", item, is_new)
        return keys

    def _items(self, items: list[Any], name: str) -> Any:
        self.cost += len(items) // ITEMS_PER_COST
        if not (kinds := set(map(type, items))) <= SCALARS:
            self.cost += len(items) // 4
            return [self._encode(item, f"{name}.{i}") for i, item in enumerate(items)]
        if len(items) > ITEMS_PER_COST and kinds in ({int}, {float}):  # far quicker to store
            with suppress(OverflowError):
                return np.array(items, kinds.pop())
        return items

    def _encode(self, value: Any, path: str) -> Any:
        """Return an immutable value in JSON's types, and a mutable one as a reference."""
        if (cls := type(value)) in SCALARS:
            return value
        if isinstance(value, np.generic) and value.dtype.kind != "V" and value.itemsize:
            return ["scalar", value.dtype.str, value.tobytes().hex()]
        if cls is bytes or cls in TEXTS:
            return [cls.__name__, value.hex() if cls is bytes else str(value)]
        if isinstance(value, Enum):
            return ["enum", self.originals.class_name(cls), value.name]
        if name := self._names.get(id(value)):
            return ["object", name]
        originals, is_huge = self.originals, _cost(value) > MAX_COST
        if isinstance(value, tuple | frozenset) and not is_huge:
            return ["tuple", originals.class_name(cls), self._items([*value], path)]
        name, kind = originals.name_of(value), originals.kind_of(value)
        base = value.base if cls is np.ndarray and not name else None
        if type(base) is np.ndarray and base.flags.c_contiguous and (of := originals.name_of(base)):
            offset = value.ctypes.data - base.ctypes.data  # a window on a data set is its position
            return ["view", of, [*value.shape], value.dtype.str, offset, [*value.strides]]
        if not name and self._adopt and (kind or cls.__weakrefoffset__):
            name = originals.add(path, value)
        if name:
            self.in_use.add(name)
        if name in originals.shared:
            return ["object", name]
        if kind and not is_huge and (name or not hasattr(cls, "__del__")):
            self._names[id(value)] = name = name or f"+{len(self._names)}"
            self._queue.append((name, kind, value, self._attribute))
            return ["object", name]
        self.num_opaque += 1
        if isinstance(value, gym.Wrapper | gym.Space):  # it stays, but what it holds is saved
            for part in ("env", "_np_random", "spaces"):
                self._encode(vars(value).get(part), f"{path}.{part}")
        is_iterator = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
        if self._attribute and (is_huge or is_iterator or cls is np.ndarray):
            self.unsaved.append(self._attribute)
        return ["object", name] if name else ["opaque"]


def _cost(value: Any, depth: int = 4) -> float:
    """Estimate the cost of saving a container, from its length and its first item."""
    if size := getattr(value, "nbytes", 0) if type(value).__name__ in ("ndarray", "Tensor") else 0:
        return np.inf if size > MAX_BYTES else 1 + size / BYTES_PER_COST
    if not (isinstance(value, (*COLLECTIONS, dict, tuple, frozenset)) and value and depth):
        return 1 / ITEMS_PER_COST if type(value) in SCALARS else 0.25
    item = _cost(next(iter(value.values() if isinstance(value, dict) else value)), depth - 1)
    return 1 + len(value) * (min(item, MAX_BYTES / BYTES_PER_COST) if len(value) < 10 else item)
