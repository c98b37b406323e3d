"""Fitting a run to the machine: threads, floating-point mode and memory."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch.backends import cudnn

from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.experiment.footprint import BASE_BYTES, WEIGHTS, device_bytes, host_bytes
from outrider.experiment.machine import Machine
from outrider.explore.bonuses import BONUSES
from outrider.settings.values import resolved
from outrider.system.devices import kind_of
from outrider.system.generators import own_globals
from outrider.system.machine import keep_freed_memory
from outrider.system.seeds import Purpose, Seeds

BUILT_IN = ("auto", "none", *BONUSES)  # these leave torch no network


@contextmanager
def torch_fitted_to(config: Config) -> Iterator[None]:
    """Set torch's process-wide state for a run, and put the caller's back afterwards."""
    threads_before, was_flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0
    was_deterministic = cudnn.deterministic
    widest = max(resolved(config.network.hidden), default=0)
    is_tiny = config.network.encoder == "mlp" and widest < 256
    has_large_bonus = config.network.encoder == "nature" and config.bonus.name not in BUILT_IN
    is_tiny |= bool(config.speed.kernels) and not has_large_bonus  # torch has little left to do
    keep_freed_memory()
    torch.set_flush_denormal(True)  # dead units breed denormals, which are many times slower
    cudnn.deterministic = True  # or a GPU's convolutions would not repeat a run
    torch.set_num_threads(1 if is_tiny else resolved(config.run.threads))
    try:
        with own_globals(Seeds(config.run.seed, Purpose.WEIGHTS).integer()), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(was_flushing)
        cudnn.deterministic = was_deterministic
        torch.set_num_threads(threads_before)


def refuse_too_large(
    config: Config, task: Task, machine: Machine, built: Iterable[torch.nn.Module] = ()
) -> None:
    """Raise if the run cannot fit in memory. Once networks are `built`, their weights count."""
    weights = sum(w.numel() for module in built for w in module.parameters() if w.requires_grad)
    device, workers = config.run.device, machine.local_workers(resolved(config.parallel.workers))
    needs = device_bytes(config, task.spaces(), weights)
    if kind_of(device) == "cuda":  # MPS has no memory of its own
        sharing = math.ceil(workers / machine.gpus) if device == "cuda" else workers
        _refuse_over(machine.gpu_memory(device), f"GPU memory, and {device} has", needs, sharing)
        needs = Counter({WEIGHTS: needs[WEIGHTS]})
    needs[WEIGHTS] += needs[WEIGHTS] // 2  # a checkpoint is encoded in the host's memory
    needs += host_bytes(config, task)
    _refuse_over(machine.memory, "memory, and this machine allows", needs, workers, BASE_BYTES)


def _refuse_over(limit: int, place: str, needs: Counter[str], workers: int, base: int = 0) -> None:
    total = (base + needs.total()) * workers
    if total > limit:
        ((remedy, _),) = (needs + Counter({"--workers": total - total // workers})).most_common(1)
        raise UsageError(
            f"these settings need about {total / 1e9:,.1f} GB of {place} {limit / 1e9:,.1f} GB."
            f" Lower {remedy}."
        )
