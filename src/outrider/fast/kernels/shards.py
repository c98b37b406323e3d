"""Two programs that share nothing, on two cores if a second is free.

The second program is offered to a partner thread, and taken back if that has not begun it in
time. So which thread runs it changes the speed alone.
"""

import platform
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from outrider.fast.kernels.compiling import Kernel, Longs, llvm
from outrider.fast.kernels.program import Program, execute

FREE, OFFERED, TAKEN = range(3)
PATIENCE = 20_000  # turns of its loop, some 0.3 ms, after which an idle partner goes to sleep
REST = 50  # calls without the partner, once it has cost more than it saved


class Shards:
    def __init__(self, second: Program, threads: int) -> None:
        self.second, self.state = second, np.zeros(32, np.int64)[16:]  # in a cache line of its own
        self._waiting = Program().add(wait_for_offers, self.state, second)
        self._partner = ThreadPoolExecutor(1) if threads > 1 else None
        self._awake: Future[None] | None = None
        self._resting, self._alone = 2, 0.0

    def beside(self, first: Program) -> Program:
        return Program().add(both, self.state, first, self.second)

    def run(self, program: Program) -> None:
        """Run a program that contains `beside`. If the partner thread slows it, go without."""
        is_alone = self._partner is None or self._resting > 0
        if self._partner and not is_alone and (self._awake is None or self._awake.done()):
            self._awake = self._partner.submit(self._wait, sys.float_info.min / 2 == 0)
        began = perf_counter()
        program()
        seconds = perf_counter() - began
        if is_alone:
            self._resting, self._alone = self._resting - 1, seconds
        elif seconds > 1.5 * self._alone:
            self._resting = REST

    def _wait(self, flushes_denormals: bool) -> None:
        torch.set_flush_denormal(flushes_denormals)  # each thread has its own mode
        self._waiting()


@Kernel
def both(state: Longs, first: Longs, second: Longs) -> None:
    _change(state, FREE, OFFERED)
    execute(first)
    if _change(state, OFFERED, FREE):
        execute(second)
    while _look(state) != FREE:
        pass


@Kernel
def wait_for_offers(state: Longs, second: Longs) -> None:
    idle = 0
    while idle < PATIENCE:
        idle += 1
        if _look(state) == OFFERED and _change(state, OFFERED, TAKEN):
            execute(second)
            _change(state, TAKEN, FREE)
            idle = 0


@llvm
def _change(_: Any, state: Any, old: Any, new: Any) -> Any:
    """Compare and swap, atomically."""

    def emit(_: Any, build: Any, __: Any, given: Any) -> Any:
        return build.extract_value(build.cmpxchg(*given, "seq_cst"), 1)

    return types.boolean(state, types.int64, types.int64), emit


@llvm
def _look(_: Any, state: Any) -> Any:
    """An atomic read in a loop that spins."""

    def emit(_: Any, build: Any, __: Any, given: Any) -> Any:
        if platform.machine() in ("x86_64", "AMD64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            build.call(
                cgutils.get_or_insert_function(build.module, kind, "llvm.x86.sse2.pause"), []
            )
        return build.load_atomic(given[0], "acquire", 8)

    return types.int64(state), emit
