"""Acting and learning as CUDA graphs.

A small network's kernels take less time than Python needs to launch them. A graph records the
launches of one call, and repeats them all at once.
"""

import gc
import warnings
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from outrider.learn.advantages import Experience
from outrider.learn.minibatches import B
from outrider.learn.phase import Phase, TorchEpoch
from outrider.nets.actor_critic import ActorCritic, Decision
from outrider.nets.layers import Tensors
from outrider.rollout.actors import NetworkActor
from outrider.types import Metrics

R = TypeVar("R")


class GraphedActor(NetworkActor):
    def __init__(self, network: ActorCritic, rng: np.random.Generator, greedy: bool) -> None:
        super().__init__(network, rng, greedy)
        self._decide = Graphed(network.decide, network.device)

    def decide(
        self, observations: Tensors, starts: Tensor, hidden: Tensor, noise: list[Tensor]
    ) -> Decision:
        return self._decide(observations, starts, hidden, noise)


class GraphedEpoch(TorchEpoch[B]):
    """The gradient and the optimiser's step are separate graphs, so that workers can average."""

    def __init__(self, phase: Phase[B]) -> None:
        super().__init__(phase)
        device = phase.parameters[0].device
        self._gradient = Graphed(super().gradient, device)
        self._descend = Graphed(super().descend, device)

    def __call__(self, experience: Experience) -> Metrics:
        for optimizer in self.phase.optimizers:  # a graph leaves out the check in each step
            optimizer.check_parameters()
        return super().__call__(experience)

    def gradient(self, batch: B) -> tuple[Tensor, Tensor]:
        return self._gradient(batch)

    def descend(self, gradient: Tensor) -> Tensor:
        return self._descend(gradient)


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]  # which each replay reads
    outputs: Any  # and overwrites


class Graphed(Generic[R]):
    """Calls a function of tensors by replaying a graph, with one for each shape of its arguments.

    The function may read and change other tensors in place, but its Python no longer runs. One that
    waits for the GPU, as `item` does, cannot be recorded, and is called as usual.
    """

    def __init__(self, function: Callable[..., R], device: torch.device) -> None:
        self.function, self.device = function, device
        self.stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self.memory = torch.cuda.graph_pool_handle()  # shared, since the outputs are copied out
        self.recordings: dict[tuple[torch.Size, ...], Recording | None] = {}

    def __call__(self, *arguments: object) -> R:
        tensors = _tensors_in(arguments)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self.recordings:
            own = _map(Tensor.clone, arguments)
            result, has_waited = self._try(own)
            self.recordings[shapes] = None if has_waited else self._record(own)
            return result
        if (recording := self.recordings[shapes]) is None:
            return self.function(*arguments)
        torch._foreach_copy_(recording.inputs, tensors)
        recording.graph.replay()
        return cast(R, _map(Tensor.clone, recording.outputs))

    def _try(self, arguments: list[object]) -> tuple[R, bool]:
        """Call the function, which also loads its kernels, and say whether it waited for the GPU.

        That has to be known beforehand, since a failed recording breaks torch's random numbers.
        """
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.synchronize(self.device)
        with warnings.catch_warnings(record=True, action="always") as noted:
            torch.cuda.set_sync_debug_mode("warn")
            noted.clear()
            try:
                with torch.cuda.stream(self.stream):
                    result = self.function(*arguments)
                has_waited = any("synchroniz" in str(each.message) for each in noted)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize(self.device)
        return _map(Tensor.clone, result), has_waited

    def _record(self, arguments: list[object]) -> Recording:
        graph = torch.cuda.CUDAGraph()
        gc.collect()  # freeing an old graph during the recording would spoil it
        with torch.cuda.graph(graph, self.memory, self.stream, "thread_local"):
            outputs = self.function(*arguments)
        return Recording(graph, _tensors_in(arguments), outputs)


def _map(function: Callable[[Tensor], object], values: Any) -> Any:
    """Apply a function to each tensor in nested dicts, lists and tuples."""
    if values is None:
        return None
    if isinstance(values, Tensor):
        return function(values)
    if isinstance(values, dict):
        return {name: _map(function, value) for name, value in values.items()}
    return getattr(values, "_make", list)([_map(function, value) for value in values])


def _tensors_in(values: object) -> list[Tensor]:
    found: list[Tensor] = []
    _map(found.append, values)
    return found
