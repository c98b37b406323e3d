"""A user's object, with every function and constant that it reaches, in the form that numba takes.

Nothing of the user's is changed. Each function is copied with globals of its own, in which:

    a function            is such a copy, compiled with bounds checks
    a module or a class   is a module with only the attributes that the code names
    any other object      is a `Record` of those attributes, and keeps its methods
    a list                is a tuple, or an array if it is long
    an array              is read-only
"""

import dis
import sys
from collections.abc import Hashable, Iterator
from contextlib import suppress
from enum import Enum
from numbers import Number
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted
from xxhash import xxh3_128_intdigest

from outrider.envs.compiled.env import FUNCTIONS, CompiledEnv
from outrider.envs.compiled.records import Record, make_record
from outrider.envs.compiled.substitutes import SUBSTITUTES

LIBRARIES = {"numpy", "numba", *sys.stdlib_module_names}  # numba has its own versions of these
MAX_DEPTH = 4  # of objects within objects
MAX_TUPLE = 64  # numbers. A longer one would be slow to compile
# These belong to the one environment that an instance plays as Python.
HIDDEN = {*dir(CompiledEnv), "state", "_elapsed"} - {
    *FUNCTIONS,
    "max_episode_steps",
    "possible_agents",
}


class Translation:
    """Translates an environment as it is now.

    Attributes:
        env: The record that stands for it. Its values are arguments of the compiled code.
        key: Equal for two translations only if they compile to the same code.
        functions: The compiled copy of each function.
    """

    def __init__(self, env: CompiledEnv) -> None:
        self._names, known = {*FUNCTIONS}, 0  # of the attributes that any of the functions reads
        self._is_constant = False
        while known < len(self._names):
            known = len(self._names)
            self.functions: dict[FunctionType, Any] = {}
            self._modules: dict[object, ModuleType] = {}
            self._facts: list[Hashable] = []
            self.env = self._record(env, depth=0)
        self.key = *self._facts, self._describe(self.env, with_values=False)

    def _translate(self, value: Any, depth: int) -> Any:
        value = value.py_func if is_jitted(value) else value  # it may hold stale constants
        if substitute := SUBSTITUTES.get(id(value)):
            return substitute
        match value:
            case None | Number() | np.generic() | str() | Enum():
                return value
            case np.ndarray():
                # Of a large constant numba keeps only the address, so it must be our own.
                view = value.copy() if self._is_constant else value.view()
                view.flags.writeable = False
                return view
            case list() | tuple():
                return self._sequence(value, depth)
            case ModuleType():
                return self._module(value, vars(value))
            case FunctionType() if not _is_library(value):
                return self._function(value)
            case MethodType(__func__=function, __self__=type() as kind):
                return self._function(lambda *arguments: function(kind, *arguments))
            case type() if not (_is_library(value) or issubclass(value, Enum | tuple | Exception)):
                return self._module(value, {key: getattr(value, key, None) for key in dir(value)})
        return self._record(value, depth) if _is_plain(value) and depth < MAX_DEPTH else value

    def _function(self, function: Any) -> Any:
        if function in self.functions:
            return self.functions[function]
        code, scope = function.__code__, {"__name__": function.__module__}
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, scope, function.__name__, None, cells)
        copy.__qualname__, copy.__kwdefaults__ = function.__qualname__, function.__kwdefaults__
        self._facts.append((code, code.co_filename, repr(function.__kwdefaults__)))
        copy.__defaults__ = self._constant(function.__defaults__)
        self.functions[function] = numba.njit(copy, boundscheck=True, no_cfunc_wrapper=True)

        instructions = [*_instructions(code)]
        self._names |= {i.argval for i in instructions if i.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        named = {i.argval for i in instructions if i.opname == "LOAD_GLOBAL"}
        for name in sorted(named & function.__globals__.keys()):
            scope[name] = self._constant(function.__globals__[name], name)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self._constant(original.cell_contents)
        return self.functions[function]

    def _module(self, owner: Any, attributes: dict[str, Any]) -> ModuleType:
        if owner not in self._modules:
            self._modules[owner] = module = ModuleType(owner.__name__)
            for name in sorted(self._names & attributes.keys()):
                setattr(module, name, self._constant(attributes[name], name))
        return self._modules[owner]

    def _record(self, owner: Any, depth: int) -> Record:
        fields, methods = {}, {}
        for name in sorted(self._names - (HIDDEN if isinstance(owner, CompiledEnv) else set())):
            with suppress(Exception):  # it lacks that name, or numba has no type for the value
                value = getattr(owner, name)
                if isinstance(value, MethodType) and value.__self__ is owner:
                    methods[name] = self._translate(value.__func__, depth)
                elif _is_data(value := self._translate(value, depth + 1)):
                    fields[name] = value
        return make_record(type(owner).__name__, fields, methods)

    def _sequence(self, given: list[Any] | tuple[Any, ...], depth: int) -> Any:
        with suppress(ValueError, TypeError):  # it is ragged
            array = np.array(given)
            # numba cannot loop over an empty tuple.
            if not 0 < array.size <= MAX_TUPLE and array.dtype.kind in "biuf":
                return self._translate(array, depth)
        items = [self._translate(item, depth) for item in given]
        if isinstance(given, list) and {*map(type, items)} == {int, float}:
            items = [*map(float, items)]  # only a tuple of one type takes a variable index
        return given._make(items) if hasattr(given, "_make") else tuple(items)

    def _constant(self, value: Any, name: str = "") -> Any:
        """Translate a value that becomes part of the machine code."""
        outer, self._is_constant = self._is_constant, True
        try:
            value = self._translate(value, depth=0)
        finally:
            self._is_constant = outer
        self._facts.append((name, self._describe(value, with_values=True)))
        return value

    def _describe(self, value: Any, with_values: bool) -> Any:
        if is_jitted(value):
            return "function", [*self.functions.values()].index(value)
        if isinstance(value, ModuleType):
            return "module", [*self._modules.values()].index(value)
        if isinstance(value, tuple):
            methods = getattr(value, "_methods", {})
            parts = (self._describe(part, with_values) for part in (*value, *methods.values()))
            return getattr(value, "_fields", None), *methods, *parts
        if not with_values:
            return numba.typeof(value)
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, xxh3_128_intdigest(value.tobytes())
        return value if isinstance(value, type | Enum) else (type(value), repr(value))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _is_library(value: Any) -> bool:
    module = getattr(value, "__module__", None) or type(value).__module__
    return module.partition(".")[0] in LIBRARIES


def _is_plain(value: Any) -> bool:
    """Return whether it only holds attributes. As a tuple, a table would index the wrong thing."""
    has_more = any(hasattr(value, f"__{name}__") for name in ("call", "getitem", "len", "iter"))
    return isinstance(value, SimpleNamespace) or not (has_more or _is_library(value))


def _is_data(value: Any) -> bool:
    """Return whether it can be an argument. A generator would be shared by all environments."""
    is_shared = isinstance(value, ModuleType | np.random.Generator | set)
    return not is_shared and numba.typeof(value) is not None
