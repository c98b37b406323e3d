"""Where this process stands in a job of several ranks."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class RankInfo:
    rank: int
    size: int
    local_rank: int
    local_size: int  # the ranks on this machine
    store: str | None = None  # a file to meet at; without one, the launcher's variables say where


def torchrun_rank() -> RankInfo | None:
    """The rank that torchrun gave this process, if it is one of several."""
    found = os.environ
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= found.keys() or int(found["WORLD_SIZE"]) < 2:
        return None
    local = int(found.get("LOCAL_RANK", 0)), int(found.get("LOCAL_WORLD_SIZE", 1))
    return RankInfo(int(found["RANK"]), int(found["WORLD_SIZE"]), *local)


def local_workers(workers: int) -> int:
    """How many of a run's workers are on this machine."""
    return own.local_size if (own := torchrun_rank()) else workers
