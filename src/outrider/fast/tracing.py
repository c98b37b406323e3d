"""Running a function of tensors without Python.

The eager function is traced as it runs, backward pass included, so the two cannot drift apart.
torch's interpreter replays a trace at once. A compiler makes it quicker still, but takes half a
minute; on the CPU it builds a library that later runs load in milliseconds.
"""

import hashlib
import os
import platform
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

import platformdirs
import torch
from torch import Tensor
from torch.fx import GraphModule

from outrider.errors import UsageError
from outrider.system.atomic import staged

P = ParamSpec("P")
R = TypeVar("R")
Program: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor]]
Builder: TypeAlias = Callable[[GraphModule, list[Tensor]], Program]
INDUCTOR = {"cpp.use_decompose_tanh": True}  # through exp, which is several times quicker


@dataclass
class Traced(Generic[P, R]):
    """`function`, which returns a tensor or a tuple of them, built for each shape of arguments.

    `state` holds every other tensor that it reads or writes. If a build fails, `notify` is told
    and `fallback` runs instead, as it does until `is_due`.
    """

    function: Callable[P, R]
    state: list[Tensor]
    build: Builder
    notify: Callable[[str], None]
    fallback: Callable[P, R]
    is_due: Callable[[], bool] = lambda: True
    _programs: dict[tuple[torch.Size, ...], Program | None] = field(default_factory=dict)
    _pack: Callable[[Sequence[Tensor]], Any] = lambda outputs: outputs[0]

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        if not self.is_due():
            return self.fallback(*arguments, **keywords)
        tensors = _tensors_in(arguments, [])
        shapes = tuple([each.shape for each in tensors])
        if shapes not in self._programs:
            call = lambda: self.function(*arguments, **keywords)  # noqa: E731
            self._programs[shapes] = self._trace(call, tensors + self.state)
        if (program := self._programs[shapes]) is None:
            return self.fallback(*arguments, **keywords)
        with torch.no_grad():
            result: R = self._pack(program(tensors + self.state))
        return result

    def _trace(self, call: Callable[[], Any], inputs: list[Tensor]) -> Program | None:
        from torch.fx.experimental.proxy_tensor import make_fx

        def traced(*_: Tensor) -> list[Tensor]:  # the tracer knows its inputs by identity
            if isinstance(result := call(), tuple):
                self._pack = getattr(type(result), "_make", tuple)
            return _tensors_in([result], [])

        before = [each.detach().clone() for each in self.state]
        try:
            with warnings.catch_warnings(action="ignore"):
                graph = _tidy(make_fx(traced)(*inputs))
                with torch.no_grad():
                    return self.build(graph, [each.detach().clone() for each in inputs])
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            self.notify(f"Running without compilation: {reason}.")
            return None
        finally:
            for tensor, old in zip(self.state, before, strict=True):  # tracing ran the function
                tensor.data.copy_(old)


def interpret(graph: GraphModule, inputs: list[Tensor]) -> Program:
    """The same kernels as the eager function, called one after another from C++."""
    script = torch.jit.trace(graph, tuple(inputs), check_trace=False).forward  # type: ignore[no-untyped-call]

    def run(tensors: list[Tensor]) -> Any:
        # Its optimiser would change kernels mid-run.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return script(*tensors)

    return run


def compile_for_cpu(
    notify: Callable[[str], None], graph: GraphModule, inputs: list[Tensor]
) -> Program:
    layout = [(each.shape, each.stride(), each.dtype) for each in inputs]
    machine = torch.cpu.get_capabilities(), platform.platform(), torch.get_num_threads()
    key = hashlib.sha256(repr((graph.code, layout, torch.__version__, machine, INDUCTOR)).encode())
    package = platformdirs.user_cache_path("outrider") / f"{key.hexdigest()[:32]}.pt2"
    if _is_whole(package):
        return _load(package)
    if not has_compiler():
        raise FileNotFoundError("there is no C++ compiler")
    from torch._inductor import aoti_compile_and_package as build
    from torch._inductor.utils import fresh_cache

    notify("Compiling, which takes about half a minute. Later runs of this network skip it.")
    # The compiler gets an empty cache, since it does not notice a damaged file in its own.
    with (
        tempfile.TemporaryDirectory() as folder,
        fresh_cache(dir=folder),
        torch.random.fork_rng([]),
    ):
        built = Path(folder) / package.name
        program = torch.export.export(graph, tuple(inputs))
        configs = {**INDUCTOR, "aot_inductor.precompile_headers": False}  # they are kept elsewhere
        build(program, package_path=str(built), inductor_configs=configs)
        with suppress(UsageError), staged(package, replace=True) as draft:  # it may be read-only
            shutil.copyfile(built, draft)
        return _load(built)


def _is_whole(package: Path) -> bool:
    """Return whether the archive is there, and each file in it matches its checksum."""
    with suppress(Exception), zipfile.ZipFile(package) as archive:  # garbage can raise anything
        return archive.testzip() is None
    return False


def _load(package: Path) -> Program:
    library = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    return lambda tensors: library.run([each.contiguous() for each in tensors])


def compile_for_gpu(cuda_graphs: bool, graph: GraphModule, inputs: list[Tensor]) -> Program:
    mode = "reduce-overhead" if cuda_graphs else None
    compiled = torch.compile(graph, mode=mode, dynamic=False, fullgraph=True)

    def run(tensors: list[Tensor]) -> Sequence[Tensor]:
        # A parameter or another stride would have it compile again, where no failure is caught.
        outputs = compiled(*[each.detach().contiguous() for each in tensors])
        # A CUDA graph writes each result to the same memory.
        return [each.clone() if cuda_graphs else each for each in outputs]

    run(inputs)  # so that any failure comes now
    return run


def has_compiler() -> bool:
    default = {"Darwin": "clang++", "Windows": "cl"}.get(platform.system(), "g++")
    return shutil.which(os.environ.get("CXX", default)) is not None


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
