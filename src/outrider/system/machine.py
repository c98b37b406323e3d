"""What this process runs on: its CPUs and memory, its rank in a job, and the installed software."""

import ctypes
import math
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil

from outrider.types import State

CGROUPS = Path("/sys/fs/cgroup")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
PACKAGES = "outrider torch numpy gymnasium envpool minigrid ale-py crafter mujoco box2d"


def usable_cpus() -> int:
    """Return how many CPUs this process may use, given its affinity and any container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [allowed or 1]
    old_style = [
        n for name in ("quota", "period") for n in _numbers(CGROUPS / f"cpu/cpu.cfs_{name}_us")
    ]
    for quota in [old_style, *(_numbers(group / "cpu.max") for group in _own_groups())]:
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


@contextmanager
def on_own_cpus(index: int, count: int, threads: int) -> Iterator[None]:
    """If `count` workers fill the CPUs exactly, keep this one and its new threads to its share.

    Workers that wait for each other are as slow as the one whose thread was just displaced.
    """
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if is_exact := count * threads == len(cpus):
        os.sched_setaffinity(0, cpus[index * threads : (index + 1) * threads])
    try:
        yield
    finally:
        if is_exact:
            os.sched_setaffinity(0, cpus)


def usable_memory() -> int:
    """Return how many bytes this process may use, given any container's limit."""
    files = [group / "memory.max" for group in _own_groups()]
    files.append(CGROUPS / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(n for file in files for n in _numbers(file))])


def keep_freed_memory() -> None:
    """Have glibc reuse large buffers. By default it hands them back and faults them in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


def release_freed_memory() -> None:
    """Hand back what `keep_freed_memory` has kept, after buffers that will not soon be reused."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _own_groups() -> list[Path]:
    """Return this process's control group and those above it. A limit may be on any of them."""
    lines = _read(Path("/proc/self/cgroup")).splitlines()
    own = Path(next((line[4:] for line in lines if line.startswith("0::/")), ""))
    return [CGROUPS / group for group in (own, *own.parents)]


def _numbers(file: Path) -> list[int]:
    return [int(word) for word in _read(file).split() if word.isdigit()]


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""


@dataclass(frozen=True)
class RankInfo:
    rank: int
    size: int
    local_rank: int
    local_size: int  # the ranks on this machine
    store: str | None = None  # a file to meet at; without one, the launcher's variables say where


def torchrun_rank() -> RankInfo | None:
    """Return the rank that torchrun gave this process, if it is one of several."""
    found = os.environ
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= found.keys() or int(found["WORLD_SIZE"]) < 2:
        return None
    local = int(found.get("LOCAL_RANK", 0)), int(found.get("LOCAL_WORLD_SIZE", 1))
    return RankInfo(int(found["RANK"]), int(found["WORLD_SIZE"]), *local)


def provenance() -> State:
    """Return the versions and the commit that a run's summary records."""
    return {"versions": dict(_versions()), "git_commit": _git_commit()}


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _git_commit() -> str | None:
    """Return the commit of the repository that the user is working in."""
    command = ["git", "rev-parse", "--verify", "HEAD"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
