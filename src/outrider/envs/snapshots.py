"""Snapshots of the plain data that some objects hold, in a form that a checkpoint can store.

Each mutable object has a name and a record, `[kind, content]`, whose content refers to other
objects by name. So aliases survive, and only the records that differ from the first are stored.
"""

import io
import marshal
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from xxhash import xxh3_64_intdigest

from outrider.envs import objects
from outrider.envs.objects import COLLECTIONS, GENERATORS, SCALARS, TABLES, attributes
from outrider.types import State

# A cost of 1 is a few microseconds. What costs more than MAX_COST is taken for a constant data set.
ITEMS_A_COST, BYTES_A_COST, MAX_COST, MAX_BYTES = 32, 16 << 10, 20_000, 32 << 20
KEPT_BYTES = 4 << 20  # of arrays as they first were. Of the rest, only hashes are kept
OPAQUE, AS_MADE = ["opaque"], ["as made"]
TEXTS: dict[type, Callable[[str], Any]] = {
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    Decimal: Decimal,
    complex: complex,
    type(Path()): Path,
}


class Originals:
    """The objects that an environment was made with, each named by the path that leads to it."""

    def __init__(self, packages: frozenset[str], sibling: "Originals | None") -> None:
        self.packages, self.sibling = packages, sibling
        self.shared: set[str] = set()  # those that another copy holds too, which are left alone
        self.volatile: set[str] = set()  # attributes that are stored even if they are as made
        self.hashes: dict[str, int] = {}
        self.records: State = {}  # as they first were
        self.classes: dict[str, type] = {}
        self.room = KEPT_BYTES
        self._references: dict[str, Callable[[], Any]] = {}
        self._names: dict[int, str] = {}

    def add(self, name: str, value: Any) -> str:
        while self.get(name) is not None:
            name += "'"
        try:  # a simulator may have to be freed before the next one starts
            self._references[name] = weakref.ref(value)
        except TypeError:
            self._references[name] = lambda: value
        self._names[id(value)] = name
        if self.sibling and (theirs := self.sibling.name_of(value)):
            self.shared.add(name)
            self.sibling.shared.add(theirs)
        return name

    def get(self, name: str) -> Any:
        return self._references[name]() if name in self._references else None

    def has(self, name: str) -> bool:
        return name in self._references

    def name_of(self, value: Any) -> str | None:
        name = self._names.get(id(value))
        return name if name and self.get(name) is value else None

    def kind_of(self, value: Any) -> str | None:
        """Return the kind of record that a mutable value has, or None if it is not plain data."""
        kind, torch = type(value), sys.modules.get("torch")
        if kind in COLLECTIONS or kind in TABLES or kind in GENERATORS:
            return kind.__name__
        if kind is np.ndarray:
            return "ndarray" if value.dtype.kind in "biufcSUmM" else None
        if torch and kind in (torch.Tensor, torch.Generator) and value.device.type == "cpu":
            with suppress(TypeError, RuntimeError):  # NumPy lacks its type, or it has a gradient
                return "TorchGenerator" if kind is torch.Generator else (value.numpy(), "Tensor")[1]
        return self.class_name(kind) if objects.is_users_class(kind, self.packages) else None

    def class_name(self, kind: type) -> str:
        self.classes[name := f"{kind.__module__}:{kind.__qualname__}"] = kind
        return name


class Snapshot:
    """One walk from a root. With `adopts`, the objects that it meets become originals."""

    def __init__(self, originals: Originals, root: Any, adopts: bool = False) -> None:
        self.originals, self._adopts = originals, adopts
        self.changes: State = {}  # the records that differ from the originals' first
        self.unsaved: list[tuple[Any, str]] = []  # objects and attributes that hide some state
        self.reached: set[str | None] = set()  # the originals that are still in use
        self.cost = self.opaque = 0
        self._met: dict[int, str] = {}
        self._due: deque[tuple[str, str, Any, Any]] = deque()
        self._place: Any = None
        self._encode(root, "", "")
        while self._due:
            self._visit(*self._due.popleft())

    def _visit(self, name: str, kind: str, value: Any, place: Any) -> None:
        originals, self._place = self.originals, place
        self.cost += 1
        record: list[Any] = [kind, self._content(name, kind, value)]
        if originals.has(name):
            is_array = kind in ("ndarray", "Tensor")
            found = xxh3_64_intdigest(record[1][2] if is_array else marshal.dumps(record, 2))
            if name not in originals.hashes:
                originals.hashes[name], size = found, record[1][2].nbytes if is_array else 0
                if size <= originals.room:
                    originals.records[name] = deepcopy(record) if is_array else record
                    originals.room -= size
            is_table = ":" in kind or type(value) in TABLES
            if is_table and isinstance(record[1][1], list):
                record = [kind, self._difference(record[1], first_items(originals.records[name]))]
            is_volatile = is_table and not originals.volatile.isdisjoint(_texts(record[1][0]))
            if found == originals.hashes[name] and not is_volatile:
                return
        self.changes[name] = deepcopy(record) if kind in ("ndarray", "Tensor") else record

    def _difference(self, content: Any, first: State) -> Any:
        """Leave out entries that are as made: a port or a path may be another after a resume."""
        keys, values, factory = content
        values, volatile = [*values], self.originals.volatile
        for i, key in enumerate(keys):
            if (
                type(key) is str
                and key not in volatile
                and _same(first.get(key, OPAQUE), values[i])
            ):
                values[i] = AS_MADE
        return [keys, values, factory]

    def _content(self, name: str, kind: str, value: Any) -> Any:
        if kind in ("ndarray", "Tensor"):
            array = np.asarray(value.numpy() if kind == "Tensor" else value, order="C")
            self.cost += array.nbytes // BYTES_A_COST
            return [array.dtype.str, [*array.shape], array.reshape(-1).view(np.uint8)]
        if isinstance(value, COLLECTIONS):
            return [self._items([*value], name), getattr(value, "maxlen", None)]
        if type(value) in TABLES:
            factory = self._encode(getattr(value, "default_factory", None), name, "factory")
            return [
                self._items([*value], f"{name}.key"),
                self._items([*value.values()], name),
                factory,
            ]
        if ":" not in kind:
            return objects.generator_state(value)
        own, values = attributes(value), []
        for key in (keys := sorted(own)):
            if type(item := own[key]) not in SCALARS:
                self._place = (value, key) if self.originals.has(name) else self._place
                item = self._encode(item, name, key)
            values.append(item)
        return [keys, values, None]

    def _items(self, items: list[Any], name: str) -> Any:
        self.cost += len(items) // ITEMS_A_COST
        if not (kinds := set(map(type, items))) <= SCALARS:
            self.cost += len(items) // 4
            return [self._encode(each, name, i) for i, each in enumerate(items)]
        if len(items) > ITEMS_A_COST and kinds in ({int}, {float}):  # far quicker to store
            with suppress(OverflowError):
                return np.array(items, kinds.pop())
        return items

    def _encode(self, value: Any, parent: str, key: object) -> Any:
        if (kind := type(value)) in SCALARS:
            return value
        if isinstance(value, np.generic) and value.dtype.kind != "V" and value.itemsize:
            return ["scalar", value.dtype.str, value.tobytes().hex()]
        if kind in TEXTS or kind is bytes:
            return [kind.__name__, value.hex() if kind is bytes else str(value)]
        if isinstance(value, Enum):
            return ["enum", self.originals.class_name(kind), value.name]
        if name := self._met.get(id(value)):
            return ["object", name]
        originals, path = self.originals, f"{parent}.{key}"
        is_huge = _cost(value) > MAX_COST
        if isinstance(value, tuple | frozenset) and not is_huge:
            return ["tuple", originals.class_name(kind), self._items([*value], path)]
        name, record = originals.name_of(value), originals.kind_of(value)
        if kind is np.ndarray and not name and (view := self._view(value)):
            return view
        if not name and self._adopts and (record or kind.__weakrefoffset__):
            name = originals.add(path, value)
        self.reached.add(name)
        if name in originals.shared:
            return ["object", name]
        if record and not is_huge and (name or not hasattr(kind, "__del__")):
            self._met[id(value)] = name = name or f"+{len(self._met)}"
            self._due.append((name, record, value, self._place))
            return ["object", name]
        self.opaque += 1
        if isinstance(value, gym.Wrapper | gym.Space):  # it stays, but what it holds is saved
            for part in ("env", "_np_random", "spaces"):
                self._encode(vars(value).get(part), path, part)
        is_iterator = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
        if self._place and (is_huge or is_iterator or kind is np.ndarray):
            self.unsaved.append(self._place)
        return ["object", name] if name else OPAQUE

    def _view(self, array: Any) -> list[Any] | None:
        """Encode a window on an original array as its position there."""
        name = array.base is not None and self.originals.name_of(array.base)
        if not (name and type(array.base) is np.ndarray and array.base.flags.c_contiguous):
            return None
        offset = array.ctypes.data - array.base.ctypes.data
        return ["view", name, [*array.shape], array.dtype.str, offset, [*array.strides]]


def first_items(record: Any) -> State:
    """Return the encoded entries of a dict's or an object's record whose keys are texts."""
    keys, values, _ = record[1]
    pairs = zip(keys, values, strict=True) if isinstance(values, list) else ()
    return {key: value for key, value in pairs if type(key) is str}


def _texts(keys: Any) -> list[str]:
    return [key for key in keys if type(key) is str]


def _same(one: Any, other: Any) -> bool:
    return one is not OPAQUE and marshal.dumps(one, 2) == marshal.dumps(other, 2)


def _cost(value: Any, depth: int = 4) -> float:
    """Estimate the cost of a container from its length and its first item."""
    if size := getattr(value, "nbytes", 0) if type(value).__name__ in ("ndarray", "Tensor") else 0:
        return np.inf if size > MAX_BYTES else 1 + size / BYTES_A_COST
    if not (isinstance(value, (*COLLECTIONS, dict, tuple, frozenset)) and value and depth):
        return 1 / ITEMS_A_COST if type(value) in SCALARS else 0.25
    first = next(iter(value.values() if isinstance(value, dict) else value))
    each = _cost(first, depth - 1)
    return 1 + len(value) * (min(each, MAX_BYTES / BYTES_A_COST) if len(value) < 10 else each)
