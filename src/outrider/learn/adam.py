"""Gradient clipping and Adam on one flat vector of weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from outrider.core.state import Stateful


class Adam(Stateful):
    """`clip_grad_norm_` and `torch.optim.Adam`, as one call of the latter's fused kernel.

    The parameters become views of `weights`. A step never waits for the device.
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

    def step(self, gradient: Tensor) -> Tensor:
        """Descend a flat gradient, which is used up, and give its norm before clipping."""
        norm = gradient.dot(gradient).sqrt_()
        torch._fused_adam_(
            [self.weights],
            [gradient],
            [self.mean],
            [self.square],
            [],
            [self.steps.add_(1)],
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self.epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=norm.div(self.max_norm).clamp_(min=1),
        )
        return norm
