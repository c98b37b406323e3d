"""Running a function of tensors as native code.

The eager function is traced as it runs, backward pass included, so the two cannot drift apart.
On the CPU the trace is built ahead of time into a library that later runs load in milliseconds.
"""

import hashlib
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

P = ParamSpec("P")
R = TypeVar("R")
Native = Callable[[list[Tensor]], list[Tensor]]


def has_compiler() -> bool:
    default = {"Darwin": "clang++", "Windows": "cl"}.get(platform.system(), "g++")
    return shutil.which(os.environ.get("CXX", default)) is not None


class Compiled(Generic[P, R]):
    """`function`, which returns a tensor or a tuple of them, compiled for each shape of arguments.

    `state` holds every other tensor that it reads or writes. If a build fails, `notify` is told
    and the function runs eagerly.
    """

    def __init__(
        self,
        function: Callable[P, R],
        state: Sequence[Tensor],
        notify: Callable[[str], None],
        cuda_graphs: bool = False,
    ) -> None:
        self.function, self.state = function, list(state)
        self.notify, self.cuda_graphs = notify, cuda_graphs
        self._natives: dict[tuple[torch.Size, ...], Native | None] = {}
        self._pack: Callable[[list[Tensor]], Any]

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        tensors = _tensors_in((arguments, keywords))
        shapes = tuple([each.shape for each in tensors])
        if shapes not in self._natives:
            self._natives[shapes] = self._build(
                lambda: self.function(*arguments, **keywords), tensors
            )
        if (native := self._natives[shapes]) is None:
            return self.function(*arguments, **keywords)
        result: R = self._pack(native(tensors + self.state))
        return result

    def _build(self, call: Callable[[], Any], tensors: list[Tensor]) -> Native | None:
        def traced(*_: Tensor) -> list[Tensor]:  # the tracer knows its inputs by identity
            result = call()
            kind = type(result)
            self._pack = (
                (lambda out: out[0]) if isinstance(result, Tensor) else getattr(kind, "_make", kind)
            )
            return _tensors_in(result)

        inputs, before = tensors + self.state, [each.detach().clone() for each in self.state]
        try:
            with warnings.catch_warnings(action="ignore"):
                graph = make_fx(traced)(*inputs)
                if any(node.op == "get_attr" for node in graph.graph.nodes):
                    raise ValueError("it uses a tensor that is neither a parameter nor a buffer")
                if inputs[0].is_cpu:
                    return _ahead_of_time(graph, inputs, self.notify)
                return _just_in_time(graph, self.cuda_graphs)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            self.notify(f"Running without compilation: {reason}.")
            return None
        finally:
            with torch.no_grad():  # tracing ran the function once
                for tensor, old in zip(self.state, before, strict=True):
                    tensor.data.copy_(old)


def _ahead_of_time(
    graph: GraphModule, inputs: list[Tensor], notify: Callable[[str], None]
) -> Native:
    layout = [(each.shape, each.stride(), each.dtype) for each in inputs]
    machine = (
        torch.__version__,
        torch.cpu.get_capabilities(),
        platform.platform(),
        torch.get_num_threads(),
    )
    key = hashlib.sha256(repr((graph.code, layout, machine)).encode()).hexdigest()[:32]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "outrider"
    package = folder / f"{key}.pt2"
    if not package.exists():
        if not has_compiler():
            raise FileNotFoundError("there is no C++ compiler")
        notify("Compiling. Later runs of the same network skip this.")
        folder.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=folder) as scratch,
            torch.no_grad(),
            torch.random.fork_rng([]),
        ):
            program = torch.export.export(graph, tuple(each.detach().clone() for each in inputs))
            built = str(Path(scratch) / package.name)
            from torch._inductor import aoti_compile_and_package

            aoti_compile_and_package(program, package_path=built)
            Path(built).replace(package)
    loader = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    return loader.run


def _just_in_time(graph: GraphModule, cuda_graphs: bool) -> Native:
    mode = "reduce-overhead" if cuda_graphs else None
    compiled = torch.compile(graph, mode=mode, dynamic=False, fullgraph=True)

    @torch.no_grad()
    def run(inputs: list[Tensor]) -> list[Tensor]:
        # A CUDA graph writes each result to the same memory.
        return [each.clone() if cuda_graphs else each for each in compiled(*inputs)]

    return run


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value.contiguous()]
    parts = value.values() if isinstance(value, dict) else value or ()
    return [tensor for part in parts for tensor in _tensors_in(part)]
