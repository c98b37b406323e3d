"""The devices that networks run on, and sharing out a machine's GPUs."""

import os

import torch

from outrider.errors import UsageError


def kind_of(device: str) -> str:
    """cuda, for cuda:1."""
    return device.partition(":")[0]


def is_present(device: str) -> bool:
    kind, _, index = device.partition(":")
    if kind == "cuda":
        return torch.cuda.is_available() and (not index or int(index) < torch.cuda.device_count())
    return kind != "mps" or torch.mps.is_available()


def choose_device(name: str) -> str:
    if name == "auto":
        return next(filter(is_present, ("cuda", "mps", "cpu")))
    if is_present(name):
        return name
    remedy = "Use --device cpu"
    if is_present(kind_of(name)):
        remedy = f"Its last GPU is cuda:{torch.cuda.device_count() - 1}"
    raise UsageError(f"the device {name} is not available on this machine. {remedy}.")


def take_gpu(device: str, worker: int) -> None:
    """Workers take the GPUs in turn, unless `device` names one."""
    if kind_of(device) == "cuda":
        torch.cuda.set_device(int(device.partition(":")[2] or worker % torch.cuda.device_count()))


def share_gpus(jobs: int) -> list[str]:
    """CUDA_VISIBLE_DEVICES for each of some processes. It is empty where there is no GPU."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [*map(str, range(count))]
    return [",".join(gpus[job % max(count, 1) :: jobs]) for job in range(jobs)]


def gpu_memory(device: str) -> int:
    """All that a CUDA device has, in bytes."""
    return int(torch.cuda.get_device_properties(device).total_memory)
