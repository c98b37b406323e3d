"""A list of kernel calls that runs from start to end without Python."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from torch import Tensor

from outrider.fast.kernels.compiling import Kernel, Longs, at, helper, llvm
from outrider.types import Array

WORDS = 17  # of a call: the addresses of the cells that hold its function and 16 arguments


class Cell:
    """An argument that may change between runs: a count, or where an array is."""

    def __init__(self, value: int | Array | Tensor = 0) -> None:
        self.place = np.zeros(1, np.int64)  # give this to a kernel that sets the cell
        self.set(value)

    def set(self, value: int | Array | Tensor) -> None:
        self.kept = value  # its memory must outlive the program
        if isinstance(value, Tensor):
            assert value.is_contiguous() and value.is_cpu
            self.kept, value = value.detach(), value.data_ptr()
        elif isinstance(value, np.ndarray):
            assert value.flags.c_contiguous
            value = value.__array_interface__["data"][0]
        self.place[0] = value


Argument: TypeAlias = "int | float | Array | Tensor | Cell | Program"


class Program:
    """A float is passed as a pointer to it, and a program as a pointer to its code."""

    def __init__(self) -> None:
        self.calls: list[list[Cell]] = []

    def add(self, kernel: Kernel, *arguments: Argument) -> "Program":
        assert len(arguments) == len(kernel.arguments) < WORDS, kernel.function
        for argument, kind in zip(arguments, kernel.arguments, strict=True):
            if isinstance(argument, np.ndarray | Tensor):
                assert str(argument.dtype).removeprefix("torch.") == str(kind.dtype), (
                    kernel.function
                )
        self.calls.append([Cell(kernel.compiled.address), *map(_cell, arguments)])
        return self

    def then(self, other: "Program") -> "Program":
        self.calls += other.calls
        return self

    def __call__(self) -> None:
        self._run(self._address)

    @cached_property
    def code(self) -> Array:
        code = np.zeros((len(self.calls) + 1, WORDS), np.int64)  # it ends with a row of zeros
        for row, cells in zip(code, self.calls, strict=False):
            row[:] = np.resize([cell.place.ctypes.data for cell in cells], WORDS)
        return code

    @cached_property
    def _address(self) -> Any:
        return self.code.ctypes.data_as(self._run.argtypes[0])

    @cached_property
    def _run(self) -> Any:
        return run.compiled.ctypes


def _cell(argument: Argument) -> Cell:
    if isinstance(argument, Program):
        cell = Cell(argument.code)
        cell.kept = argument  # type: ignore[assignment]
        return cell
    if isinstance(argument, float):
        return Cell(np.array([argument], np.float32))
    return argument if isinstance(argument, Cell) else Cell(argument)


@llvm
def _call(_: Any, words: Any) -> Any:
    """Every C convention passes pointers as it does 64-bit integers, and ignores any too many."""

    def emit(_: Any, build: Any, __: Any, given: Any) -> None:
        word = ir.IntType(64)
        cells = (build.load(build.gep(given[0], [word(i)])) for i in range(WORDS))
        function, *arguments = (
            build.load(build.inttoptr(cell, word.as_pointer())) for cell in cells
        )
        kind = ir.FunctionType(ir.VoidType(), [word] * len(arguments))
        build.call(build.inttoptr(function, kind.as_pointer()), arguments)

    return types.void(words), emit


@helper
def execute(code: Longs) -> None:
    while code[0]:
        _call(code)
        code = at(code, WORDS)


@Kernel
def run(code: Longs) -> None:
    execute(code)


@Kernel
def in_parts(begin: int, total: int, most: int, start: Longs, count: Longs, body: Longs) -> None:
    """Run `body` on `total` items from `begin`, with each part's `start` and `count` set."""
    for done in range(0, total, most):
        start[0], count[0] = begin + done, min(most, total - done)
        execute(body)


@Kernel
def offset(base: int, index: int, stride: int, cell: Longs) -> None:
    cell[0] = base + index * stride
