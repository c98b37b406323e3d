"""The acting step and the gradient on a GPU, compiled by `torch.compile`.

The eager function is recorded as it runs, backward pass included, so the two cannot drift apart.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule

from outrider.learn.minibatches import Batch
from outrider.learn.phase import Phase, TorchEpoch
from outrider.nets.actor_critic import ActorCritic, Decision
from outrider.nets.layers import Tensors
from outrider.rollout.actors import NetworkActor

R = TypeVar("R")
Program: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor]]


class Compiler(NamedTuple):
    cuda_graphs: bool
    notify: Callable[[str], None]  # is told of a failure


class CompiledActor(NetworkActor):
    def __init__(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool, compiler: Compiler
    ) -> None:
        super().__init__(network, rng, greedy)
        self._compiled = Compiled(
            network.decide, [*network.parameters(), *network.buffers()], compiler
        )

    def decide(
        self, observations: Tensors, starts: Tensor, hidden: Tensor, noise: list[Tensor]
    ) -> Decision:
        return self._compiled(observations, starts, hidden, noise)


class CompiledEpoch(TorchEpoch[Batch]):
    def __init__(self, phase: Phase[Batch], reads: Sequence[Tensor], compiler: Compiler) -> None:
        super().__init__(phase)
        self._compiled = Compiled(super().gradient, [*reads], compiler)

    def gradient(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._compiled(batch)


@dataclass
class Compiled(Generic[R]):
    """Calls a function that returns a tuple of tensors, compiled for each input shape.

    `state` holds every other tensor that it reads or writes. If compiling fails, the function runs.
    """

    function: Callable[..., R]
    state: list[Tensor]
    compiler: Compiler
    _programs: dict[tuple[torch.Size, ...], Program | None] = field(default_factory=dict)
    _pack: Callable[[Sequence[Tensor]], Any] = tuple

    def __call__(self, *arguments: object) -> R:
        tensors = _tensors_in(arguments, [])
        shapes = tuple([tensor.shape for tensor in tensors])
        if shapes not in self._programs:
            self._programs[shapes] = self._build(arguments, tensors + self.state)
        if (program := self._programs[shapes]) is None:
            return self.function(*arguments)
        with torch.no_grad():
            result: R = self._pack(program(tensors + self.state))
        return result

    def _build(self, arguments: Sequence[object], inputs: list[Tensor]) -> Program | None:
        from torch.fx.experimental.proxy_tensor import make_fx

        def traced(*_: Tensor) -> list[Tensor]:  # the tracer knows its inputs by identity
            result = self.function(*arguments)
            self._pack = getattr(type(result), "_make", tuple)
            return _tensors_in(result, [])

        before = [tensor.detach().clone() for tensor in self.state]
        try:
            with warnings.catch_warnings(action="ignore"):
                graph = _tidy(make_fx(traced)(*inputs))
                with torch.no_grad():
                    copies = [tensor.detach().clone() for tensor in inputs]
                    return _compile(graph, copies, self.compiler.cuda_graphs)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            self.compiler.notify(f"Running without compilation: {reason}.")
            return None
        finally:
            for tensor, old in zip(self.state, before, strict=True):  # tracing ran the function
                tensor.data.copy_(old)


def _compile(graph: GraphModule, inputs: list[Tensor], cuda_graphs: bool) -> Program:
    mode = "reduce-overhead" if cuda_graphs else None
    compiled = torch.compile(graph, mode=mode, dynamic=False, fullgraph=True)

    def run(tensors: list[Tensor]) -> Sequence[Tensor]:
        # A parameter or another stride would have it compile again, where no failure is caught.
        outputs = compiled(*[tensor.detach().contiguous() for tensor in tensors])
        # A CUDA graph writes each result to the same memory.
        return [output.clone() if cuda_graphs else output for output in outputs]

    run(inputs)  # so that any failure comes now
    return run


def _tidy(graph: GraphModule) -> GraphModule:
    for node in graph.graph.nodes:
        if node.op == "get_attr":
            raise ValueError("it uses a tensor that is neither a parameter nor a buffer")
        if node.target is torch.ops.aten.detach.default:  # the trace needs no autograd
            node.replace_all_uses_with(node.args[0])
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def _tensors_in(values: Any, found: list[Tensor]) -> list[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif value is not None:
            _tensors_in(value.values() if isinstance(value, dict) else value, found)
    return found
