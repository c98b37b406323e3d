"""The devices that networks run on."""

import torch

from outrider.errors import UsageError


def choose_device(name: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        return next(device for device, is_present in present.items() if is_present)
    if not present.get(name):
        raise UsageError(f"the device {name} is not available on this machine. Use --device cpu.")
    return name
