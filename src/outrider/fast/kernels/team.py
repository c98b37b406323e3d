"""Threads that run independent programs side by side, without Python.

The caller offers its tasks on a board, and runs every one that no helper has taken. So it never
waits for a helper to begin, and who runs a task changes the speed alone. An idle helper gives its
core to any thread that wants it, and any thread that waits for long goes to sleep.
"""

import ctypes
import sys
import weakref
from collections.abc import Callable, Sequence
from functools import reduce
from threading import Thread
from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from outrider.fast.kernels.compiling import Kernel, Longs, at, helper, llvm
from outrider.fast.kernels.program import Cell, Program, execute

MOST_TASKS = 32  # on offer at once, and so the most threads
# The board's words, each in a cache line of its own. A task's word has the address of its program
# while it is on offer, and a thread's has that of the program that wakes it while it sleeps.
LINE = 16
ROUND, COUNT, UNFINISHED, DISMISSED, TASKS = range(0, 5 * LINE, LINE)
SLEEPERS = TASKS + MOST_TASKS * LINE
# Turns of a waiting loop.
HELPER_SPINS, HELPER_YIELDS = 50, 1_000
CALLER_SPINS = 10_000  # it never yields, since it might be long before it got the core back


class Team:
    """The calling thread and its helpers. One thread at a time may run the team's programs."""

    def __init__(self, threads: int) -> None:
        self.threads = min(threads, MOST_TASKS)
        self.board = np.zeros(SLEEPERS + self.threads * LINE, np.int64)
        for number in range(1, self.threads):
            serving = Program().add(serve, self.board, self.threads, number, _yielding(), *_bell())
            arguments = serving, sys.float_info.min / 2 == 0
            Thread(target=_help, args=arguments, name="outrider-kernels", daemon=True).start()
        if self.threads > 1:
            self._bell = _bell()
            weakref.finalize(self, Program().add(dismiss, self.board, self.threads)).atexit = False

    def each(self, tasks: Sequence[Program]) -> Program:
        """Return the program that runs all the tasks, none of which may use this team itself."""
        if self.threads == 1 or len(tasks) <= 1:
            return _joined(tasks)
        tasks = [_joined(tasks[i::MOST_TASKS]) for i in range(min(len(tasks), MOST_TASKS))]
        addresses = Cell(np.array([task.code.ctypes.data for task in tasks]))
        addresses.kept = addresses.kept, tasks, self  # the team lives as long as its programs
        return Program().add(offer, self.board, self.threads, len(tasks), addresses, *self._bell)

    def run_all(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run Python functions side by side, which pays if they mostly work without the GIL."""
        if len(jobs) == 1:
            jobs[0]()
            return
        # A job that reports nothing was interrupted as it began, where ctypes hides the error.
        errors = dict[int, BaseException](enumerate(KeyboardInterrupt() for _ in jobs))
        torch_threads = torch.get_num_threads()

        def run(index: int) -> None:
            try:
                if torch.get_num_threads() != torch_threads:  # each thread has its own number
                    torch.set_num_threads(torch_threads)
                jobs[index]()
                del errors[index]
            except BaseException as error:  # it cannot pass through the team's C code
                errors[index] = error

        callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(run)
        self.each([Program().call(address_of(callback), i) for i in range(len(jobs))])()
        for error in errors.values():
            raise error


ALONE = Team(1)


def _joined(programs: Sequence[Program]) -> Program:
    return reduce(Program.then, programs, Program())


def _help(serving: Program, flushes_denormals: bool) -> None:
    torch.set_flush_denormal(flushes_denormals)  # each thread has its own mode
    serving()


def _bell() -> tuple[Program, Program]:
    """Return a program that sleeps, and one that wakes it. Python's own locks need no GIL."""
    api = ctypes.pythonapi
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))()
    sleep = Program().call(address_of(api.PyThread_acquire_lock), lock, 1)
    sleep()  # so that the lock is held, and the next call blocks
    return sleep, Program().call(address_of(api.PyThread_release_lock), lock)


def _yielding() -> Program:
    if sys.platform == "win32":
        return Program().call(address_of(ctypes.windll.kernel32.SwitchToThread))
    return Program().call(address_of(ctypes.CDLL(None).sched_yield))


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@Kernel
def offer(board: Longs, threads: int, count: int, tasks: Longs, sleep: Longs, wake: int) -> None:
    _write(at(board, UNFINISHED), count)
    _write(at(board, COUNT), count)
    for i in range(count):
        _write(at(board, TASKS + i * LINE), tasks[i])
    _add(at(board, ROUND), 1)
    for number in range(1, min(threads, count)):
        _take(at(board, SLEEPERS + number * LINE))
    _work(board, threads, 0)
    turns = 0
    while _read(at(board, UNFINISHED)):
        turns += 1
        _pause()
        if turns > CALLER_SPINS:  # a helper may have lost its core, and can then have this one
            _swap(at(board, SLEEPERS), wake)
            if _read(at(board, UNFINISHED)) or not _swap(at(board, SLEEPERS), 0):
                execute(sleep)


@Kernel
def serve(
    board: Longs, threads: int, number: int, give_way: Longs, sleep: Longs, wake: int
) -> None:
    seen = turns = 0
    while not _read(at(board, DISMISSED)):
        latest = _read(at(board, ROUND))
        if latest != seen and _work(board, threads, number):
            turns = 0
        seen, turns = latest, turns + 1
        _pause()
        if turns > HELPER_SPINS:
            execute(give_way)
        if turns > HELPER_SPINS + HELPER_YIELDS:
            _swap(at(board, SLEEPERS + number * LINE), wake)
            if not _read(at(board, DISMISSED)):  # or nobody would wake it
                execute(sleep)
            turns = 0


@Kernel
def dismiss(board: Longs, threads: int) -> None:
    _swap(at(board, DISMISSED), 1)
    for number in range(1, threads):
        _take(at(board, SLEEPERS + number * LINE))


@helper
def _work(board: Longs, threads: int, number: int) -> int:
    """Each thread begins at its own share of the tasks, whose data its cache may still hold."""
    count, done = _read(at(board, COUNT)), 0
    for i in range(count):
        task = (number * count // min(threads, count) + i) % count
        done += _take(at(board, TASKS + task * LINE))
    if done and _add(at(board, UNFINISHED), -done) == done:  # the last wakes the caller
        _take(at(board, SLEEPERS))
    return done


@helper
def _take(word: Longs) -> bool:
    """Run the program whose address is in the word, unless another thread is first."""
    address = _swap(word, 0) if _read(word) else 0
    if address:
        execute(_program_at(address))
    return address != 0


# Every access to the board is atomic and ordered, so that on Arm too a thread sees all that was
# written before its task was offered, and the caller sees all that the tasks wrote.


@llvm
def _read(_: Any, word: Any) -> Any:
    return types.int64(word), lambda _, ir, __, given: ir.load_atomic(given[0], "seq_cst", 8)


@llvm
def _write(_: Any, word: Any, value: Any) -> Any:
    def emit(_: Any, build: Any, __: Any, given: Any) -> None:
        build.store_atomic(given[1], given[0], "release", 8)

    return types.void(word, types.int64), emit


def _atomic(operation: str) -> Any:
    @llvm
    def change(_: Any, word: Any, value: Any) -> Any:
        kind = types.int64(word, types.int64)
        return kind, lambda _, ir, __, given: ir.atomic_rmw(operation, *given, "seq_cst")

    return change


_swap, _add = _atomic("xchg"), _atomic("add")


@llvm
def _program_at(_: Any, address: Any) -> Any:
    kind, words = types.CPointer(types.int64), ir.IntType(64).as_pointer()
    return kind(types.int64), lambda _, ir, __, given: ir.inttoptr(given[0], words)


@llvm
def _pause(_: Any) -> Any:
    return types.void(), lambda _, ir, *__: emit_hint(ir, binding.get_process_triple())


def emit_hint(build: Any, triple: str) -> None:
    """Tell the processor that a loop spins. Arm's YIELD does nothing on most cores, so use ISB."""
    if triple.startswith("x86_64"):
        name, operands = "llvm.x86.sse2.pause", []
    elif triple.startswith(("aarch64", "arm64")):
        name, operands = "llvm.aarch64.isb", [ir.IntType(32)(15)]
    else:
        return
    kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    build.call(cgutils.get_or_insert_function(build.module, kind, name), operands)
