"""Gradient clipping and Adam on one flat vector of weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from outrider.core.state import Stateful

BETA1, BETA2 = 0.9, 0.999


class Adam(Stateful):
    """Equals `clip_grad_norm_` and `torch.optim.Adam`, in a few whole-vector operations.

    The parameters become views of `weights`. Every quantity is a tensor, so a step never waits for
    the device, and it can be compiled.
    """

    saved = ("steps", "mean", "square")

    def __init__(
        self, parameters: Sequence[nn.Parameter], rate: Tensor, epsilon: float, max_norm: float
    ) -> None:
        self.parameters = [each for each in parameters if each.requires_grad]
        self.rate, self.epsilon, self.max_norm = rate, epsilon, max_norm
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.steps = self.weights.new_zeros(())
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    @property
    def tensors(self) -> list[Tensor]:
        """All that `step` reads or writes."""
        return [self.weights, self.mean, self.square, self.steps, self.rate]

    def step(self, gradient: Tensor) -> Tensor:
        """Descend a flat gradient, and give its norm before clipping."""
        norm: Tensor = torch.linalg.vector_norm(gradient)
        gradient = gradient * (self.max_norm / (norm + 1e-6)).clamp(max=1)
        self.steps.add_(1)
        self.mean.lerp_(gradient, 1 - BETA1)
        self.square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        # Both bias corrections are folded into scalars.
        root = (1 - BETA2**self.steps).sqrt()
        step_size = self.rate * root / (1 - BETA1**self.steps)
        self.weights.addcdiv_(
            self.mean, self.square.sqrt().add_(self.epsilon * root).div_(step_size), value=-1
        )
        return norm
