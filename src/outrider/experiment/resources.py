"""Fitting a run to the machine: threads, floating-point mode and memory."""

import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.experiment.footprint import BASE_BYTES, Size, needs_of, size_at_most, size_of
from outrider.settings.values import resolved
from outrider.system.devices import gpu_memory
from outrider.system.generators import own_globals
from outrider.system.machine import keep_freed_memory, local_workers, usable_memory
from outrider.system.seeds import Purpose, Seeds


@contextmanager
def torch_fitted_to(config: Config) -> Iterator[None]:
    """Set torch's process-wide state for a run, and put the caller's back afterwards."""
    threads_before, was_flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0
    widest = max(resolved(config.network.hidden), default=0)
    is_tiny = config.network.encoder == "mlp" and widest < 256
    has_large_bonus = config.network.encoder == "nature" and config.bonus.name != "none"
    is_tiny |= bool(config.speed.kernels) and not has_large_bonus  # torch has little left to do
    keep_freed_memory()
    torch.set_flush_denormal(True)  # dead units breed denormals, which are many times slower
    torch.set_num_threads(1 if is_tiny else resolved(config.run.threads))
    try:
        with own_globals(Seeds(config.run.seed, Purpose.WEIGHTS).integer()), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(threads_before)


def refuse_too_large(config: Config, task: Task, built: Iterable[torch.nn.Module] = ()) -> None:
    """Once the networks are `built`, the weights of a user's own classes count too."""
    spaces = task.spaces()
    if weights := sum(e.numel() for part in built for e in part.parameters() if e.requires_grad):
        _refuse(_shortfall(config, task, Size(weights, 0)))
    elif _shortfall(config, task, size_at_most(config, spaces)):
        _refuse(_shortfall(config, task, Size(0, 0)))  # even statistics could be too large to build
        _refuse(_shortfall(config, task, size_of(config, spaces)))


def _refuse(shortfall: str | None) -> None:
    if shortfall:
        raise UsageError(shortfall)


def _shortfall(config: Config, task: Task, size: Size) -> str | None:
    device, workers = config.run.device, local_workers(resolved(config.parallel.workers))
    host, on_gpu = needs_of(config, task, size)
    places = [(host, BASE_BYTES, workers, usable_memory(), "memory, and this machine allows")]
    if on_gpu:
        sharing = math.ceil(workers / torch.cuda.device_count()) if device == "cuda" else workers
        places.append((on_gpu, 0, sharing, gpu_memory(device), f"GPU memory, and {device} has"))
    for needs, base, copies, limit, what in places:
        each = base + needs.total()
        needs["--workers"] = each * (copies - 1)
        if each * copies > limit:
            return (
                f"these settings need about {each * copies / 1e9:,.1f} GB of {what}"
                f" {limit / 1e9:,.1f} GB. Lower {needs.most_common(1)[0][0]}."
            )
    return None
