"""Fitting a run to the machine: threads, floating-point mode and memory."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch

from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.settings.values import resolved
from outrider.system.generators import own_globals
from outrider.system.machine import keep_freed_memory, usable_memory
from outrider.system.ranks import local_workers
from outrider.system.seeds import Purpose, Seeds

BASE_BYTES = 400_000_000  # Python, torch and the simulators' libraries


@contextmanager
def torch_fitted_to(config: Config) -> Iterator[None]:
    """Set torch's process-wide state for a run, and put the caller's back afterwards."""
    threads_before, was_flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0
    widest = max(resolved(config.network.hidden), default=0)
    is_tiny = config.network.encoder == "mlp" and widest < 256
    keep_freed_memory()
    torch.set_flush_denormal(True)  # dead units breed denormals, which are many times slower
    torch.set_num_threads(1 if is_tiny else resolved(config.run.threads))
    try:
        with own_globals(Seeds(config.run.seed, Purpose.WEIGHTS).integer()), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(threads_before)


def refuse_too_large(config: Config, task: Task) -> None:
    spaces, network, rollout = task.spaces(), config.network, config.rollout
    on_cpu = config.run.device == "cpu"
    stack = sum(math.prod(f.shape) * f.dtype.itemsize for f in spaces.stored_fields)
    sizes = [sum(f.sizes) if f.kind == "category" else math.prod(f.shape) for f in spaces.fields]
    inputs = sum(sizes)
    frame, memory = stack // spaces.frame_stack, network.memory_size * (network.memory != "none")
    first = inputs if network.encoder == "mlp" else min(inputs, 4096)
    widths = [first, *resolved(network.hidden), memory]
    weights = sum(a * b for a, b in pairwise(widths)) + 4 * memory**2
    step = 250 + 8 * spaces.actions.width + 32 * memory + (frame if on_cpu else 0)
    rows = min(resolved(config.speed.slice_size), config.rollout_size)
    needs = {
        "--num-envs or --num-steps": config.rollout_size * step + rollout.num_steps * 5000,
        "--num-envs": rollout.num_envs * (task.family.bytes_per_env + 4 * frame),
        "--network.hidden or --network.memory-size": weights * 32 * on_cpu,
        "--speed.slice-size": rows * (inputs + sum(widths)) * 16 * on_cpu,
    }
    each = BASE_BYTES + sum(needs.values())
    needs["--workers"] = each * (local_workers(resolved(config.parallel.workers)) - 1)
    total, limit = each + needs["--workers"], usable_memory()
    if total > limit:
        raise UsageError(
            f"these settings need about {total / 1e9:,.1f} GB of memory, and this machine allows"
            f" {limit / 1e9:,.1f} GB. Lower {max(needs, key=needs.__getitem__)}."
        )
