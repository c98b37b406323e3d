"""Acting inside a compiled simulator's loop.

A block of environments and its own graph go through the whole rollout on one thread, and wait for
no other block. The blocks are the shards of a single step, so the result is the same.
"""

import ctypes
from collections.abc import Callable

import numpy as np

from outrider.envs.contract import Block, BlockActing
from outrider.fast.kernels import program
from outrider.fast.kernels.acting import KernelActing, KernelActor
from outrider.fast.kernels.graph import Graph
from outrider.fast.kernels.program import Cell, Program
from outrider.fast.kernels.shards import LIGHT_ROWS
from outrider.fast.kernels.team import Team, address_of
from outrider.fast.kernels.weights import Weights, spans
from outrider.types import Array


class FusingActor(KernelActor):
    """Offers its rollouts to compiled environments. Any other takes them step by step."""

    _fused: "FusedActing | None" = None

    def in_blocks(self) -> BlockActing | None:
        acting = self._acting
        # Pictures are quicker in one graph, and NumPy does the squashing.
        if acting is None or acting.source.has_pictures or self.head.squash_from is not None:
            return None
        if self._fused is None or self._fused.acting is not acting:
            self._fused = FusedActing(acting, self.team)
        return self._fused


class FusedActing:
    def __init__(self, acting: KernelActing, team: Team) -> None:
        self.acting, weights = acting, Weights()
        self.blocks: list[Block] = []
        self._programs: list[Program] = []  # the blocks hold only their addresses
        for span in spans(acting.envs, LIGHT_ROWS):
            acting.build(graph := Graph(acting.source, weights))
            time, first, ids = Cell(), Cell(), np.arange(span.start, span.stop)
            step = Program().add(program.offset, span.start, time, acting.envs, first.place)
            self._programs.append(step.then(graph.in_slices(first, Cell(len(ids)))))
            addresses = program.run.compiled.address, step.code.ctypes.data
            self.blocks.append(Block(ids, *addresses, time.place))
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._play_block)
        tasks = [Program().call(address_of(self._callback), i) for i in range(len(self.blocks))]
        self._rollout = weights.before(team).then(team.each(tasks))

    @property
    def actions(self) -> Array:
        return self.acting.arrays[0]

    def run(self, play: Callable[[Block], None]) -> None:
        self.acting.source.follow(self.acting.pool)
        self.acting.steps = len(self.actions)
        # A block that reports nothing was interrupted as it began, where ctypes hides the error.
        self._errors = dict[int, BaseException](enumerate(KeyboardInterrupt() for _ in self.blocks))
        self._play = play
        self._rollout()
        for error in self._errors.values():
            raise error

    def _play_block(self, index: int) -> None:
        """A thread holds the GIL only to enter the simulator's loop."""
        try:
            self._play(self.blocks[index])
            del self._errors[index]
        except BaseException as error:  # it cannot pass through the team's C code
            self._errors[index] = error
