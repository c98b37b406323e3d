"""The devices that networks run on: sharing GPUs out, and copying arrays there."""

import os
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from outrider.types import Array

ALIGNMENT = 16  # bytes


def kind_of(device: str) -> str:
    """Return the device without its index: cuda for cuda:1."""
    return device.partition(":")[0]


def take_gpu(device: str, worker: int) -> None:
    """Select this worker's GPU. Workers take the GPUs in turn, unless `device` names one."""
    if kind_of(device) == "cuda":
        torch.cuda.set_device(int(device.partition(":")[2] or worker % torch.cuda.device_count()))


def share_gpus(jobs: int) -> list[str]:
    """Return CUDA_VISIBLE_DEVICES for each of `jobs` processes. It is empty without a GPU."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [*map(str, range(count))]
    return [",".join(gpus[job % max(count, 1) :: jobs]) for job in range(jobs)]


def gpu_memory(device: str) -> int:
    """Return the total memory of a CUDA device, in bytes."""
    return int(torch.cuda.get_device_properties(device).total_memory)


def upload(arrays: Sequence[Array], device: torch.device) -> list[Tensor]:
    """Copy arrays to a device in one transfer, without waiting. On the CPU they share memory."""
    tensors = [torch.from_numpy(array) for array in arrays]
    if device.type == "cpu" or not tensors:
        return tensors
    *starts, size = accumulate((-(-a.nbytes // ALIGNMENT) * ALIGNMENT for a in arrays), initial=0)
    # CUDA copies in the background only from pinned memory, which torch keeps until it is read.
    packed = torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
    for start, array in zip(starts, arrays, strict=True):
        np.ndarray(array.shape, array.dtype, packed.numpy(), start)[...] = array
    sent = packed.to(device, non_blocking=device.type != "mps")  # MPS might read it freed
    places = zip(starts, tensors, strict=True)
    return [sent[at : at + t.nbytes].view(t.dtype).view(t.shape) for at, t in places]
