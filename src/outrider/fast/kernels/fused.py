"""Acting inside a compiled simulator's loop.

A block of environments and its own graph go through the whole rollout on one thread, and wait for
no other block. The blocks are the shards of a single step, so the result is the same.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from outrider.envs.contract import Block, BlockActing
from outrider.fast.kernels import program
from outrider.fast.kernels.acting import KernelActing, KernelActor
from outrider.fast.kernels.graph import Graph
from outrider.fast.kernels.program import Cell, Program
from outrider.fast.kernels.shards import LIGHT_ROWS
from outrider.fast.kernels.team import Team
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
        self.acting, self.team, weights = acting, team, Weights()
        self.blocks: list[Block] = []
        self._programs: list[Program] = []  # the blocks hold only their addresses
        for span in spans(acting.envs, LIGHT_ROWS):
            acting.build(graph := Graph(acting.source, weights))
            time, first, ids = Cell(), Cell(), np.arange(span.start, span.stop)
            step = Program().add(program.offset, span.start, time, acting.envs, first.place)
            self._programs.append(step.then(graph.in_slices(first, Cell(len(ids)))))
            addresses = program.run.compiled.address, step.code.ctypes.data
            self.blocks.append(Block(ids, *addresses, time.place))
        self._prepare = weights.before(team)

    @property
    def actions(self) -> Array:
        return self.acting.arrays[0]

    def run(self, play: Callable[[Block], None]) -> None:
        self.acting.source.follow(self.acting.pool)
        self.acting.steps = len(self.actions)
        self._prepare()
        self.team.run_all([partial(play, block) for block in self.blocks])
