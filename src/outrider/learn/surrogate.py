"""A user's own policy objective, in the place of the clipped one."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from outrider.errors import UsageError
from outrider.system.references import refuse_unfit


def as_loss(name: str, objective: Callable[..., Any]) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Return the loss that maximises `objective(ratio, advantages)`, which may also take `clip`."""
    if isinstance(objective, nn.Module) and [*objective.parameters()]:
        raise UsageError(f"{name} has parameters, which nothing would train. Use --extra-loss.")
    forward = getattr(objective, "forward", objective)
    takes_clip = "clip" in inspect.signature(forward).parameters
    takes_clip &= "clip" not in getattr(objective, "keywords", {})

    def with_clip(clip: Tensor) -> Callable[..., Any]:
        return partial(objective, clip=clip) if takes_clip else objective

    ratio, clip = torch.tensor([0.9, 1.0, 1.1], requires_grad=True), torch.tensor(0.2)
    refuse_unfit(name, with_clip(clip), "ratio", "advantages")
    tried = with_clip(clip)(ratio, torch.tensor([1.0, -1.0, 0.5]))
    if not (isinstance(tried, Tensor) and tried.requires_grad and tried.shape in ((), (3,))):
        raise UsageError(
            f"{name} should be a function that gives each step's objective, or their mean, as a"
            " tensor computed from the ratio."
        )

    def loss(ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
        gain: Tensor = with_clip(clip)(ratio, advantages)
        return -gain.mean()

    return loss
