"""What planning knows about the machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch

from outrider.errors import UsageError
from outrider.system.devices import gpu_memory
from outrider.system.machine import RankInfo, torchrun_rank, usable_cpus, usable_memory


@dataclass(frozen=True)
class Machine:
    cpus: int
    memory: int  # in bytes
    gpus: int = 0  # CUDA devices
    has_mps: bool = False
    rank: RankInfo | None = None  # under torchrun
    gpu_memory: Callable[[str], int] = gpu_memory  # a function, since asking starts CUDA

    @classmethod
    def here(cls) -> Self:
        """Describe the machine that this process runs on, within any container's limits."""
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return cls(usable_cpus(), usable_memory(), gpus, torch.mps.is_available(), torchrun_rank())

    def has(self, device: str) -> bool:
        kind, _, index = device.partition(":")
        return int(index or 0) < self.gpus if kind == "cuda" else kind != "mps" or self.has_mps

    def device(self, name: str, stored: str = "cuda") -> str:
        """Return the device for `run.device`, or raise. auto keeps a `stored` run where it was."""
        if name == "auto":
            return next(filter(self.has, (stored, "cuda", "mps", "cpu")))
        if self.has(name):
            return name
        remedy = "Use --device cpu"
        if self.gpus and name != "mps":
            remedy = f"Its last GPU is cuda:{self.gpus - 1}"
        raise UsageError(f"the device {name} is not available on this machine. {remedy}.")

    def local_workers(self, workers: int) -> int:
        """Return how many of a run's workers are on this machine."""
        return self.rank.local_size if self.rank else workers
