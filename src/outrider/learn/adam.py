"""Adam (Kingma and Ba 2015)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from outrider.learn.optimizer import Optimizer
from outrider.settings.learning import UpdateSettings


class Adam(Optimizer):
    """θ ← θ - rate · m̂ / (√v̂ + ε), for the running means m of the gradient and v of its square."""

    saved: ClassVar[tuple[str, ...]] = ("steps", "mean", "square")
    betas = (0.9, 0.999)

    def __init__(
        self, parameters: Sequence[nn.Parameter], rate: Tensor, settings: UpdateSettings
    ) -> None:
        super().__init__(parameters, rate, settings)
        self.epsilon = settings.adam_epsilon
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    def update(self, gradient: Tensor) -> None:
        self._add_step(self.weights, gradient)

    def _add_step(self, target: Tensor, gradient: Tensor) -> None:
        # The kernel of torch.optim.Adam(fused=True), without that class's overhead at each step.
        torch._fused_adam_(
            *([target], [gradient], [self.mean], [self.square], [], [self.steps]),
            lr=self.rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            eps=self.epsilon,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
