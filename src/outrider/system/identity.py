"""The identity of code that has no name to import: a digest of what it does and holds.

Equal code with equal values has one identity in every process, wherever it is written, so reports
can tell whether two runs of a lambda are seeds of one experiment. Pickles would not do: they hold
line numbers and the order of sets, and all of `args` where a lambda reads only `args.size`.
"""

import dis
import random
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from outrider.system.references import UNNAMED, Instance, reference_to

MAX_OBJECTS = 200_000
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)  # a seed is no difference
# What Python and Gymnasium note on an object, and which does not change what it does.
NOTES = re.compile(r"_np_random.*|_abc_impl|__(dict|weakref|module|slotnames|firstlineno|doc)__")

_before_use: dict[str, str] = {}  # each identity, by the digest that a run left its code with


def identity_of(code: Any) -> str:
    """Return a digest of a callable or an instance. What cannot be read equals nothing else."""
    try:
        digest = _digest(code.env if isinstance(code, Instance) else code, {})
    except Exception:  # it is too large or too deep, or an object in it raised
        return secrets.token_hex(16)
    return _before_use.get(digest, digest)


def keep_identity(code: Any, identity: str) -> None:
    """Let code that a run has changed, as playing changes an instance, keep its identity."""
    _before_use.setdefault(identity_of(code), identity)


def _digest(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    if value is None or isinstance(value, str | int | float | complex):
        return repr(value)
    if id(value) not in seen:
        if len(seen) > MAX_OBJECTS:
            raise OverflowError
        seen[id(value)] = value, "itself"  # keeping the object keeps its id from being used again
        parts = [value.hex()] if isinstance(value, bytes) else _parts(value)
        digests = [_digest(part, seen) for part in parts]
        if isinstance(value, set | frozenset):  # their order differs between processes
            digests.sort()
        text = " ".join([type(value).__name__, *digests])
        seen[id(value)] = value, xxh3_128_hexdigest(text.encode())
    return seen[id(value)][1]


def _parts(value: Any) -> list[Any]:
    """Return what makes an object what it is."""
    if isinstance(value, type | FunctionType):
        if not (reference := reference_to(value)).startswith(UNNAMED):
            return [reference]
        if isinstance(value, type):
            return [reference, value.__bases__, dict(vars(value))]
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        scope = value.__globals__ | {name: cell.cell_contents for name, cell in cells}
        return [value.__defaults__, value.__kwdefaults__, *_reading(value.__code__, scope)]
    if type(value) is dict:
        return [item for item in value.items() if not NOTES.fullmatch(str(item[0]))]
    if type(value) in (list, tuple, set, frozenset):
        return [*value]
    if hasattr(type(value), "detach") and hasattr(type(value), "cpu"):  # a tensor
        return [value.detach().cpu().double().numpy()]
    match value:
        case np.ndarray() if not value.dtype.hasobject:
            return [value.dtype.str, value.shape, xxh3_128_hexdigest(value.tobytes())]
        case ModuleType():
            return [value.__name__]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget, value.fset]
        case cached_property():
            return [value.func]
    if isinstance(value, GENERATORS):
        return []
    try:
        state = [[*item] if isinstance(item, Iterator) else item for item in value.__reduce_ex__(4)]
    except Exception:  # a lock, a file, or a handle of compiled code
        state = [re.sub(r"0x[0-9a-fA-F]+", "", repr(value))]
    return [type(value), *state, getattr(value, "__dict__", None)]


def _reading(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    """Yield a function's instructions, and the values that it reads from outside itself."""
    yield code.co_code, code.co_names, code.co_varnames
    for constant in code.co_consts:
        yield from _reading(constant, scope) if isinstance(constant, CodeType) else [constant]
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        if re.match("LOAD_(GLOBAL|NAME|.*DEREF)", step.opname) and step.argval in scope:
            yield _part_read(scope[step.argval], steps[i + 1 : i + 3])


def _part_read(value: Any, steps: list[dis.Instruction]) -> Any:
    """Return only `args.size` or `args["size"]` if that is read, since `args` may hold the seed."""
    with suppress(LookupError, TypeError):
        if steps[0].opname == "LOAD_ATTR" and not callable(part := vars(value)[steps[0].argval]):
            return part
        is_subscript = steps[1].opname == "BINARY_SUBSCR" or steps[1].argrepr == "[]"
        if steps[0].opname == "LOAD_CONST" and is_subscript and isinstance(value, Mapping):
            return value.get(steps[0].argval)
    return value
