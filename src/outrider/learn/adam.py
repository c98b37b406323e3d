"""Gradient clipping and Adam (Kingma and Ba 2015) on one flat vector of weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from outrider.errors import UsageError
from outrider.state import Stateful

BETA1, BETA2 = 0.9, 0.999


class Adam(Stateful):
    """The parameters become views of `weights`. A step never waits for the device."""

    saved = ("steps", "mean", "square")

    def __init__(
        self, parameters: Sequence[nn.Parameter], rate: Tensor, epsilon: float, max_norm: float
    ) -> None:
        self.parameters = [each for each in parameters if each.requires_grad]
        self.rate, self.epsilon, self.max_norm = rate, epsilon, max_norm
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self._addresses = [*map(Tensor.data_ptr, self.parameters)]
        self.steps = self.weights.new_zeros(())
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    def step(self, gradient: Tensor) -> Tensor:
        """Descend a flat gradient, which is used up, and give its norm before clipping."""
        self.check_parameters()
        norm = gradient.dot(gradient).sqrt_()
        self.steps.add_(1)
        self.descend(gradient, norm.div(self.max_norm).clamp_(min=1))
        return norm

    def check_parameters(self) -> None:
        if [*map(Tensor.data_ptr, self.parameters)] != self._addresses:  # no longer views
            raise UsageError(
                "a parameter has been taken from its optimiser, which could no longer train it."
                " Either two optimisers share it (actor's, critic's, bonus's, another run's), or"
                " its .data was assigned. Give each class its own layers, and change them in place."
            )

    def descend(self, gradient: Tensor, divisor: Tensor) -> None:
        gradient = gradient / divisor
        mean = self.mean.lerp_(gradient, 1 - BETA1) / (1 - BETA1**self.steps)
        square = self.square.lerp_(gradient.square(), 1 - BETA2) / (1 - BETA2**self.steps)
        self.weights.sub_(self.rate * mean / (square.sqrt() + self.epsilon))
