"""Moving arrays to a device in one copy, which the host does not wait for."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from outrider.types import Array

ALIGNMENT = 16  # bytes


def upload(arrays: Sequence[Array], device: torch.device) -> list[Tensor]:
    """On the CPU, the tensors share the arrays' memory."""
    tensors = [torch.from_numpy(each) for each in arrays]
    if device.type == "cpu" or not tensors:
        return tensors
    starts = np.cumsum(
        [0, *(-(-each.nbytes // ALIGNMENT) * ALIGNMENT for each in tensors)]
    ).tolist()

    def parts(whole: Tensor) -> list[Tensor]:
        places = zip(starts, tensors, strict=False)
        return [whole[at : at + e.nbytes].view(e.dtype).view(e.shape) for at, e in places]

    # CUDA copies in the background only from pinned memory, which torch keeps until it is read.
    packed = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
    for part, tensor in zip(parts(packed), tensors, strict=True):
        part.copy_(tensor)
    return parts(packed.to(device, non_blocking=device.type != "mps"))  # MPS might read it freed
