"""A team's threads run every task once, and go when the team does."""

import ctypes
import gc
import threading

import pytest
import torch
from helpers import wait_until
from llvmlite import binding, ir

from outrider.fast.kernels import layers, team
from outrider.fast.kernels.program import Cell, Part, Program
from outrider.fast.kernels.team import Team


def helpers():
    return {thread for thread in threading.enumerate() if thread.name == "outrider-kernels"}


@pytest.mark.parametrize(("threads", "tasks"), [(2, 2), (3, 50), (9, 4)])
def test_each_task_runs_once_and_sees_what_the_round_before_wrote(threads, tasks):
    crew, rounds = Team(threads), 5_000
    ones, passed, totals = torch.ones(64), torch.zeros(tasks, 64), torch.zeros(tasks, 64)
    first = torch.zeros(1, dtype=torch.int64)
    writing = [Program().add(layers.scatter, 1, 64, row, first, ones) for row in passed]
    reading = [Program().add(layers.absorb, 64, totals[i - 1], passed[i]) for i in range(tasks)]
    both = Part().then(crew.each(writing)).then(crew.each(reading[::-1]))
    both.repeated(0, Cell(rounds), 1)()
    assert (totals == rounds).all() and not passed.any()


def test_sleeping_threads_are_woken_and_a_helper_ends_with_its_team():
    before, crew, barrier = helpers(), Team(2), threading.Barrier(2, timeout=60)
    (helper,) = helpers() - before
    board = crew.board
    wait_until(lambda: board[team.SLEEPERS + team.LINE])

    @ctypes.CFUNCTYPE(None)
    def meet():
        barrier.wait()  # which one thread cannot pass alone
        if threading.current_thread() is helper:
            wait_until(lambda: board[team.SLEEPERS])  # the caller has gone to sleep

    crew.each([Program().call(team.address_of(meet)) for _ in range(2)])()
    assert not barrier.broken
    crew = None
    gc.collect()
    helper.join(60)
    assert not helper.is_alive()


def test_python_jobs_run_side_by_side_with_the_callers_torch_threads_and_may_raise():
    crew, barrier, seen = Team(2), threading.Barrier(2, timeout=60), []

    def meet():
        barrier.wait()
        seen.append(torch.get_num_threads())

    before = torch.get_num_threads()
    try:
        for threads in (3, 1):
            torch.set_num_threads(threads)
            crew.run_all([meet, meet])
    finally:
        torch.set_num_threads(before)
    assert seen == [3, 3, 1, 1]
    with pytest.raises(ZeroDivisionError):
        crew.run_all([lambda: None, lambda: 1 / 0])


@pytest.mark.parametrize(
    ("triple", "hint"),
    [("x86_64-linux-gnu", "pause"), ("aarch64-linux-gnu", "isb"), ("arm64-apple-darwin", "isb")],
)
def test_a_spinning_loop_has_its_processors_hint(triple, hint):
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "spin")
    team.emit_hint(build := ir.IRBuilder(function.append_basic_block()), triple)
    build.ret_void()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine()
    except RuntimeError:
        pytest.skip("this LLVM lacks that processor")
    assert hint in machine.emit_assembly(binding.parse_assembly(str(function.module)))
