"""Running a function of tensors without Python.

The eager function is traced as it runs, backward pass included, so the two cannot drift apart.
torch's interpreter replays the trace. On a GPU, `torch.compile` can compile it instead.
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


class Tracer(NamedTuple):
    build: Callable[[GraphModule, list[Tensor]], Program]  # `interpret` or `compile_for_gpu`
    notify: Callable[[str], None]  # is told if that fails


class TracedActor(NetworkActor):
    def __init__(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool, tracer: Tracer
    ) -> None:
        super().__init__(network, rng, greedy)
        self._traced = Traced(network.decide, [*network.parameters(), *network.buffers()], tracer)

    def decide(
        self, observations: Tensors, starts: Tensor, hidden: Tensor, noise: list[Tensor]
    ) -> Decision:
        return self._traced(observations, starts, hidden, noise)


class TracedEpoch(TorchEpoch[Batch]):
    def __init__(self, phase: Phase[Batch], reads: Sequence[Tensor], tracer: Tracer) -> None:
        super().__init__(phase)
        self._traced = Traced(super().gradient, [*reads], tracer)

    def gradient(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._traced(batch)


@dataclass
class Traced(Generic[R]):
    """Calls a function that returns a tuple of tensors, through a trace for each input shape.

    `state` holds every other tensor that it reads or writes. If a trace fails, the function runs.
    """

    function: Callable[..., R]
    state: list[Tensor]
    tracer: Tracer
    _programs: dict[tuple[torch.Size, ...], Program | None] = field(default_factory=dict)
    _pack: Callable[[Sequence[Tensor]], Any] = tuple

    def __call__(self, *arguments: object) -> R:
        tensors = _tensors_in(arguments, [])
        shapes = tuple([tensor.shape for tensor in tensors])
        if shapes not in self._programs:
            self._programs[shapes] = self._trace(arguments, tensors + self.state)
        if (program := self._programs[shapes]) is None:
            return self.function(*arguments)
        with torch.no_grad():
            result: R = self._pack(program(tensors + self.state))
        return result

    def _trace(self, arguments: Sequence[object], inputs: list[Tensor]) -> Program | None:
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
                    return self.tracer.build(graph, [tensor.detach().clone() for tensor in inputs])
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            self.tracer.notify(f"Running without compilation: {reason}.")
            return None
        finally:
            for tensor, old in zip(self.state, before, strict=True):  # tracing ran the function
                tensor.data.copy_(old)


def interpret(graph: GraphModule, inputs: list[Tensor]) -> Program:
    """Return a program that calls the eager function's kernels one after another, from C++."""
    backward = torch.ops.aten.native_layer_norm_backward.default
    for node in graph.graph.find_nodes(op="call_function", target=backward):
        node.target = _layer_norm_backward
    graph.recompile()
    script = torch.jit.trace(graph, tuple(inputs), check_trace=False).forward  # type: ignore[no-untyped-call]

    def run(tensors: list[Tensor]) -> Any:
        # Its optimiser would change kernels mid-run.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return script(*tensors)

    return run


@torch.jit.script_if_tracing  # type: ignore[untyped-decorator]
def _scripted_backward(
    grad: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return torch.ops.aten.native_layer_norm_backward(  # type: ignore[no-any-return]
        grad, x, weight.shape, mean, rstd, weight, bias, [True, True, True]
    )


def _layer_norm_backward(grad: Tensor, x: Tensor, _: object, *rest: Tensor) -> Any:
    """The tracer cannot record this operator's list of flags, but a script can hold them."""
    return _scripted_backward(grad, x, *rest[:-1])


def compile_for_gpu(cuda_graphs: bool, graph: GraphModule, inputs: list[Tensor]) -> Program:
    """Return the program that `torch.compile` makes of a trace."""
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
