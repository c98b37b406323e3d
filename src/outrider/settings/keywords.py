"""An environment's keyword arguments, stored as data so that they come back as they were given.

What TOML and JSON both keep is stored as a table. Anything else is stored as JSON text, in which
an object such as {"$tuple": [1, 2]} stands for a value that JSON lacks.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

MAX_DEPTH, MAX_VALUES = 64, 1_000_000
MAX_TABLE_DEPTH, MAX_TABLE_CHARACTERS = 4, 4096  # TOML indents each number on a line of its own
COLLECTIONS = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}
NUMERIC = "biuf"  # numpy's kinds
TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels, or holds itself. Flatten it"
TOO_LARGE = "it is too large. Keep the data in a file, and pass its path"


def read(given: Any) -> Any:
    """Return a deep copy of a mapping, or the value that JSON text stands for."""
    try:
        if isinstance(given, str):
            given = json.loads(given, object_hook=_untag)
        return json.loads(as_text(given), object_hook=_untag)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except (json.JSONDecodeError, TypeError, OverflowError) as error:
        raise ValueError(f'expected a JSON object such as {{"size": 8}} ({error})') from None


def store(keywords: dict[str, Any]) -> dict[str, Any] | str:
    text = as_text(keywords)
    fits = all(_fits_table(value, MAX_TABLE_DEPTH) for value in keywords.values())
    return keywords if fits and len(text) <= MAX_TABLE_CHARACTERS else text


def as_text(value: Any) -> str:
    return json.dumps(_tag(value, 0, itertools.count()))


def _tag(value: Any, depth: int, counter: Iterator[int]) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if next(counter) > MAX_VALUES or (isinstance(value, np.ndarray) and value.size > MAX_VALUES):
        raise ValueError(TOO_LARGE)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in NUMERIC:
        shape = value.shape if isinstance(value, np.ndarray) else None
        return {"$numpy": [value.dtype.name, shape, _tag(value.ravel().tolist(), 0, counter)]}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PurePath):
        return {"$path": str(value)}
    if isinstance(value, Mapping):
        pairs = [[_tag(item, depth + 1, counter) for item in pair] for pair in value.items()]
        is_plain = all(isinstance(key, str) and not key.startswith("$") for key in value)
        return dict(pairs) if is_plain else {"$dict": pairs}
    if isinstance(value, list | tuple | set | frozenset):
        items = [_tag(item, depth + 1, counter) for item in value]
        if isinstance(value, set | frozenset):  # their order differs between processes
            items.sort(key=json.dumps)
        return next(({k: items} for k, v in COLLECTIONS.items() if isinstance(value, v)), items)
    raise ValueError(
        f"a {type(value).__name__} cannot be saved with the run. Use plain data, or pass it in a"
        " function that makes the environment"
    )


def _untag(table: dict[str, Any]) -> Any:
    match [*table.items()]:
        case [("$dict", list(pairs))]:
            return dict(pairs)
        case [("$path", str(path))]:
            return Path(path)
        case [("$numpy", [str(dtype), shape, list(items)])] if np.dtype(dtype).kind in NUMERIC:
            array = np.array(items, dtype).reshape(shape or ())
            return array[()] if shape is None else array
        case [(tag, list(items))] if tag in COLLECTIONS:
            return COLLECTIONS[tag](items)
    return table


def _fits_table(value: Any, depth: int) -> bool:
    if type(value) is dict:
        # TOML writes tables after all else, which would reorder the keys.
        are_tables = [isinstance(item, dict) or _holds_tables(item) for item in value.values()]
        if not all(type(key) is str and not key.startswith("$") for key in value):
            return False
        return not any(are_tables[:-1]) and _fits_table([*value.values()], depth)
    if type(value) is list:
        return depth > 0 and all(_fits_table(item, depth - 1) for item in value)
    if type(value) is str:
        return value.isprintable()
    return type(value) in (bool, int, float) and value == value


def _holds_tables(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)
