"""The CPUs and memory that this process may really use, inside a container too."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [allowed or 1]
    old_style = [n for e in ("quota", "period") for n in _numbers(CGROUPS / f"cpu/cpu.cfs_{e}_us")]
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
    """In bytes."""
    files = [group / "memory.max" for group in _own_groups()]
    files.append(CGROUPS / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(n for file in files for n in _numbers(file))])


def keep_freed_memory() -> None:
    """Have glibc reuse large buffers. By default it hands them back and faults them in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


def _own_groups() -> list[Path]:
    """This process's control group and those above it: a limit may sit on any of them."""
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
