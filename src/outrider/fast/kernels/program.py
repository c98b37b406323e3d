"""A list of kernel calls that runs from start to end without Python."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self, TypeAlias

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
        self.address = self.place.__array_interface__["data"][0]
        self.set(value)

    def set(self, value: int | Array | Tensor) -> None:
        self.kept: object = value  # its memory must outlive the program
        if isinstance(value, Tensor):
            assert value.is_contiguous() and value.is_cpu
            self.kept, value = value.detach(), value.data_ptr()
        elif isinstance(value, np.ndarray):
            assert value.flags.c_contiguous
            value = value.__array_interface__["data"][0]
        self.place[0] = value


_constant = lru_cache(4096)(Cell)  # most arguments are the same few integers


class Rows(NamedTuple):
    """An argument of a `Part`: where that part's rows of this tensor begin."""

    tensor: Tensor


Argument: TypeAlias = "int | float | Array | Tensor | Cell | Rows | Program"


class Program:
    """A float is passed as a pointer to it, and a program as a pointer to its code."""

    def __init__(self) -> None:
        self.calls: list[list[Cell]] = []

    def add(self, kernel: Kernel, *arguments: Argument) -> Self:
        assert len(arguments) == len(kernel.arguments) < WORDS, kernel.function
        for argument, kind in zip(arguments, kernel.arguments, strict=True):
            given = argument.tensor if type(argument) is Rows else argument
            if (dtype := getattr(given, "dtype", None)) is not None:
                assert str(dtype).removeprefix("torch.") == kind.dtype.name, kernel.function
        return self.call(kernel.compiled.address, *arguments)

    def call(self, address: int, *arguments: Argument) -> Self:
        """Add a call to any C function of integers and pointers."""
        self.calls.append([_constant(address), *map(self._cell, arguments)])
        return self

    def then(self, other: "Program") -> Self:
        self.calls += other.calls
        return self

    def __call__(self) -> None:
        self._run(self._address)

    @cached_property
    def code(self) -> Array:
        rows = [([cell.address for cell in cells] * WORDS)[:WORDS] for cells in self.calls]
        return np.array([*rows, [0] * WORDS], np.int64)

    @cached_property
    def _address(self) -> Any:
        return self.code.ctypes.data_as(self._run.argtypes[0])

    @cached_property
    def _run(self) -> Any:
        return run.compiled.ctypes

    def _cell(self, argument: Argument) -> Cell:
        if isinstance(argument, Cell):
            return argument
        if isinstance(argument, int):
            return _constant(argument)
        assert not isinstance(argument, Rows)
        if isinstance(argument, Program):
            cell = Cell(argument.code)
            cell.kept = argument
            return cell
        if isinstance(argument, float):
            return Cell(np.array([argument], np.float32))
        return Cell(argument)


class Part(Program):
    """A program for some rows of a whole: `count` of them, from `start`."""

    def __init__(self) -> None:
        super().__init__()
        self.start, self.count = Cell(), Cell()

    @classmethod
    def split(
        cls, begin: int | Cell, total: Cell, most: int, least: int, unit: int = 1
    ) -> list[Self]:
        """Return `most` parts of `total` rows, in whole units.

        As many as can each have `least` rows share them equally, and the others have none.
        """
        parts = [cls() for _ in range(most)]
        for index, part in enumerate(parts):
            places = part.start.place, part.count.place
            part.add(divide, begin, total, index, most, least, unit, *places)
        return parts

    def repeated(self, begin: int | Cell, total: Cell, most: int | Cell) -> Program:
        """Return the program that runs this one on `total` rows, at most `most` at a time."""
        return Program().add(in_parts, begin, total, most, self.start.place, self.count.place, self)

    def row_of(self, tensor: Tensor) -> Cell:
        """Return a cell that points, from this call on, at the part's first row of the tensor."""
        row = Cell()
        self.add(offset, Cell(tensor), self.start, tensor.stride(0) * tensor.itemsize, row.place)
        return row

    def _cell(self, argument: Argument) -> Cell:
        return super()._cell(self.row_of(*argument) if isinstance(argument, Rows) else argument)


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
def divide(
    begin: int, total: int, index: int, most: int, least: int, unit: int, start: Longs, count: Longs
) -> None:
    parts, units = max(1, min(most, total // least)), total // unit
    low, high = units * min(index, parts) // parts, units * min(index + 1, parts) // parts
    start[0], count[0] = begin + low * unit, (high - low) * unit


@Kernel
def offset(base: int, index: int, stride: int, cell: Longs) -> None:
    cell[0] = base + index * stride
