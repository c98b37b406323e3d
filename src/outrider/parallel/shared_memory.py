"""Asynchronous workers' communicator: weights, optimisers and statistics in one shared file.

The system frees a dead worker's lock. Each thing is stored twice: a worker writes the copy that
is not in use and then switches over, so one that dies while writing has changed nothing.
"""

import fcntl
import math
import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import torch
from torch import Tensor, nn

from outrider.errors import NonFiniteError
from outrider.learn.optimizer import Optimizer
from outrider.learn.streams import Stream
from outrider.system.communicator import Communicator, Synchronized
from outrider.trainer import Trainer


def nameless_file() -> IO[bytes]:
    """Open a file, in memory if possible, that the system deletes when its last user closes it."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("outrider"), "r+b")
    return tempfile.TemporaryFile()


@dataclass
class _Region:
    """Tensors that are written together."""

    owners: list[Any]
    version: Tensor  # how often it was written; its parity names the copy in use
    copies: list[list[Tensor]]
    seen: int = -1
    missed: int = 0  # the writes of others that were pulled


class SharedMemory(Communicator):
    """A view of the shared `file`. The first one to open it fills it from its trainer."""

    def __init__(self, trainer: Trainer, file: int) -> None:
        self._file, groups = file, _groups(trainer)
        shapes = [[torch.zeros((), dtype=torch.int64), *_tensors(group) * 2] for group in groups]
        sizes = [-(-tensor.nbytes // 64) * 64 for group in shapes for tensor in group]
        if is_new := not os.fstat(file).st_size:
            os.ftruncate(file, sum(sizes))
        memory = torch.frombuffer(mmap.mmap(file, sum(sizes)), dtype=torch.uint8)
        blocks = iter(memory.split_with_sizes(sizes))
        self._regions: list[_Region] = []
        for owners, like in zip(groups, shapes, strict=True):
            version, *both = [next(blocks)[: t.nbytes].view(t.dtype).view(t.shape) for t in like]
            copies = [both[: len(both) // 2], both[len(both) // 2 :]]
            self._regions.append(_Region(owners, version, copies))
        self._homes = {id(owner): region for region in self._regions for owner in region.owners}
        self.lags: list[int] = []  # at each step of the network: others' steps since `pull_all`
        for region in self._regions if is_new else ():
            self._write(region)

    def pull_all(self) -> None:
        with self._locked():
            for region in self._regions:
                self._read(region)
        self._regions[0].missed, self.lags = 0, []

    def pull(self, owner: object) -> None:
        with self._locked():
            self._read(self._homes[id(owner)])

    @contextmanager
    def exclusive(self, owner: object) -> Iterator[None]:
        region, is_step = self._homes[id(owner)], isinstance(owner, Optimizer)
        with self._locked():
            self._read(region)
            region.seen = -1  # until it is published, what this worker holds is its own
            yield
            if not all(math.isfinite(tensor.sum()) for tensor in _tensors(region.owners)):
                raise NonFiniteError(f"non-finite {'gradient' if is_step else 'statistics'}")
            self._write(region)
        if is_step and region is self._regions[0]:
            self.lags.append(region.missed)

    def _read(self, region: _Region) -> None:
        if (version := int(region.version)) != region.seen:
            before = _steps(region)
            in_use = region.copies[version % 2]
            for own, shared in zip(_tensors(region.owners), in_use, strict=True):
                own.copy_(shared)
            region.seen, region.missed = version, region.missed + _steps(region) - before

    def _write(self, region: _Region) -> None:
        version = int(region.version) + 1
        for own, shared in zip(_tensors(region.owners), region.copies[version % 2], strict=True):
            shared.copy_(own)
        region.version.fill_(version)
        region.seen = version

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)


def _groups(trainer: Trainer) -> list[list[Any]]:
    """Return what shares a region. The value head's statistics rescale the network's weights."""
    head, optimizers = trainer.network.value_head, dict(trainer.optimizers)
    of_bonus = [optimizers.pop("bonus")] if "bonus" in optimizers else []
    modules: list[Any] = [*trainer.network.modules(), *trainer.add_ons.modules()]
    fitted = [
        module for module in modules if module is not head and isinstance(module, Synchronized)
    ]
    singles = [*of_bonus, *fitted, *trainer.streams.values(), trainer.estimator]
    return [[*optimizers.values(), head], *([owner] for owner in singles)]


def _tensors(owners: list[Any]) -> list[Tensor]:
    """Return what the owners share, as tensors that write through to them."""
    tensors: list[Tensor] = []
    for owner in owners:
        if isinstance(owner, Optimizer):
            tensors += [owner.weights, *owner.state_dict().values()]
        if isinstance(owner, nn.Module):
            tensors += owner.buffers()
        if hasattr(owner, "moments"):
            tensors += map(torch.from_numpy, owner.moments.state_dict().values())
        if isinstance(owner, Stream):
            tensors += [torch.from_numpy(getattr(owner, name)) for name in owner.shared]
    return tensors


def _steps(region: _Region) -> int:
    return int(region.owners[0].steps) if isinstance(region.owners[0], Optimizer) else 0
