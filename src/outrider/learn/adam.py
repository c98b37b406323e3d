"""Adam (Kingma and Ba 2015)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from outrider.learn.optimizer import Optimizer

BETA1, BETA2 = 0.9, 0.999


class Adam(Optimizer):
    """θ ← θ - rate · m̂ / (√v̂ + ε), for the running means m of the gradient and v of its square."""

    saved = ("steps", "mean", "square")

    def __init__(
        self, parameters: Sequence[nn.Parameter], rate: Tensor, epsilon: float, max_norm: float
    ) -> None:
        super().__init__(parameters, rate, max_norm)
        self.epsilon = epsilon
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    def update(self, gradient: Tensor) -> None:
        # The kernel of torch.optim.Adam(fused=True), without that class's overhead at each step.
        torch._fused_adam_(
            *([self.weights], [gradient], [self.mean], [self.square], [], [self.steps]),
            lr=self.rate,
            beta1=BETA1,
            beta2=BETA2,
            eps=self.epsilon,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
