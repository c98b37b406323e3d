"""The communicator of synchronous ranks, on torch.distributed."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed
from torch._C._distributed_c10d import FileStore, PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from outrider.errors import RunError, UsageError
from outrider.system.communicator import Communicator, T
from outrider.system.devices import kind_of, take_gpu
from outrider.system.machine import RankInfo

SECONDS_TO_MEET = 600


class LostRankError(RunError):
    """Another rank died, or did not answer in time."""


class AllReduce(Communicator):
    """Every rank makes one at the same time, and calls `connect` once it has rank 0's settings."""

    def __init__(
        self, place: RankInfo, find_cause: Callable[[], str | None] = lambda: None
    ) -> None:
        if distributed.is_initialized():
            raise UsageError("torch.distributed is already set up. Leave that to Outrider.")
        self.place, self.size, self.timeout = place, place.size, float(SECONDS_TO_MEET)
        self._find_cause = cache(find_cause)
        self._group: Any = None
        time_limit = timedelta(seconds=SECONDS_TO_MEET)
        with self._detecting_lost_ranks():
            distributed.init_process_group(
                "gloo", None, time_limit, place.size, place.rank, _store(place, time_limit)
            )

    def connect(self, device: str, timeout: float) -> None:
        backend, self.timeout = "gloo", timeout
        take_gpu(device, self.place.local_rank)
        if kind_of(device) == "cuda":
            # NCCL needs a GPU for each rank.
            gpus = torch.cuda.device_count() if device == "cuda" else 1
            has_own = self.place.local_size <= gpus
            if all(self.all_gather(has_own and distributed.is_nccl_available())):
                backend = "cpu:gloo,cuda:nccl"
        with self._detecting_lost_ranks():
            time_limit = timedelta(seconds=min(timeout, 1e6))
            self._group = distributed.new_group(timeout=time_limit, backend=backend)

    def all_gather(self, value: T) -> list[T]:
        values = [value] * self.size
        with self._detecting_lost_ranks():
            distributed.all_gather_object(values, value, self._group)
        return values

    def all_reduce_mean(self, values: Tensor) -> Tensor:
        sent = values.cpu() if values.is_mps else values
        with self._detecting_lost_ranks():
            distributed.all_reduce(sent, group=self._group)
        return sent.div_(self.size).to(values.device)

    def broadcast(self, value: Any = None) -> Any:
        """Return rank 0's value."""
        values = [value]
        with self._detecting_lost_ranks():
            distributed.broadcast_object_list(values, 0, self._group)
        return values[0]

    def scatter(self, values: list[Any] | None = None) -> Any:
        """Return this rank's item of rank 0's list."""
        own = [None]
        with self._detecting_lost_ranks():
            distributed.scatter_object_list(own, values, 0, self._group)
        return own[0]

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's value on rank 0, and an empty list on the others."""
        values = None if self.place.rank else [None] * self.size
        with self._detecting_lost_ranks():
            distributed.gather_object(value, values, 0, self._group)
        return values or []

    def close(self) -> None:
        distributed.destroy_process_group()
        self._group = None

    @contextmanager
    def _detecting_lost_ranks(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            detail = re.sub(r"^\[.*?\] ", "", str(error)).partition(". ")[0]
            raise LostRankError(
                self._find_cause()
                or f"rank {self.place.rank} lost another rank, which failed or gave no answer in"
                f" {self.timeout:g} s ({detail:.200}). The last checkpoint is whole."
            ) from None


@contextmanager
def on_loopback() -> Iterator[None]:
    """Use only the loopback interface, for ranks that are all on this machine."""
    name, before = "GLOO_SOCKET_IFNAME", os.environ.get("GLOO_SOCKET_IFNAME")
    os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    try:
        yield
    finally:
        del os.environ[name]
        if before is not None:
            os.environ[name] = before


def _store(place: RankInfo, time_limit: timedelta) -> Store:
    if place.store:
        return FileStore(place.store, place.size)
    store = next(rendezvous("env://", timeout=time_limit))[0]
    # torchrun may keep its store across restarts, with the dead ranks' addresses in it.
    return PrefixStore(_attempt(store, place), store)


def _attempt(store: Store, place: RankInfo) -> str:
    """Return a name that this attempt's ranks agree on. Launchers count restarts differently."""
    question = f"outrider/{os.urandom(8).hex()}"
    if place.rank:
        store.set(f"outrider/asks/{place.rank}", question)
        return store.get(question).decode()
    deadline = time.monotonic() + SECONDS_TO_MEET
    for rank in range(1, place.size):
        while store.check([asked := store.get(f"outrider/asks/{rank}").decode()]):
            time.sleep(0.05)  # a question that has an answer is from an earlier attempt
            if time.monotonic() > deadline:
                raise RuntimeError(f"rank {rank} did not come back")
        store.set(asked, question)
    return question
