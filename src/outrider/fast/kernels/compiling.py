"""Python functions of integers and pointers, compiled to C functions and cached on disk."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from outrider.fast.caching import cache_for

Floats: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Doubles: TypeAlias = Annotated[Any, types.CPointer(types.float64)]
Bytes: TypeAlias = Annotated[Any, types.CPointer(types.uint8)]
Ints: TypeAlias = Annotated[Any, types.CPointer(types.int32)]
Longs: TypeAlias = Annotated[Any, types.CPointer(types.int64)]

# Sums may be reordered, but NaN and infinity must still spread.
OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
helper: Callable[[Any], Any] = numba.njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)
llvm: Callable[[Any], Any] = intrinsic

# numba would notice a change in a kernel's own file, but not in a helper's.
_SOURCES = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
VERSION = hashlib.sha256(_SOURCES).hexdigest()[:8]


class Kernel:
    """Decorates a function. It is compiled, or loaded, when a program first needs it."""

    def __init__(self, function: Callable[..., None]) -> None:
        function.__qualname__ += f"_{VERSION}"
        self.function = function
        kinds = [given.annotation for given in inspect.signature(function).parameters.values()]
        self.arguments = [types.int64 if kind is int else kind.__metadata__[0] for kind in kinds]

    @cached_property
    def compiled(self) -> Any:
        compiled: Any = CFunc(self.function, (tuple(self.arguments), types.void), {}, {**OPTIONS})
        compiled._cache = cache_for(self.function)
        compiled.compile()
        return compiled


@llvm
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """A pointer to `pointer[offset]`."""
    return pointer(pointer, types.int64), lambda _, ir, __, given: ir.gep(given[0], given[1:])


@llvm
def word_at(_: Any, pointer: Any, index: Any) -> Any:
    """Bytes as 32-bit words, wherever they begin."""

    def emit(_: Any, build: Any, __: Any, given: Any) -> Any:
        words = build.bitcast(given[0], ir.IntType(32).as_pointer())
        return build.zext(build.load(build.gep(words, given[1:]), align=1), ir.IntType(64))

    return types.int64(pointer, types.int64), emit


def compile_notice() -> str:
    """Return what to tell the user about the wait for kernels, or "" if they are in the cache."""
    if (folder := cache_for(compile_notice).cache_path) is None:
        return "Each run compiles them, unless NUMBA_CACHE_DIR names a folder that can be written."
    if any(Path(folder).glob(f"*_{VERSION}-*.nbi")):
        return ""
    return "Compiling them takes a few seconds, the first time."
