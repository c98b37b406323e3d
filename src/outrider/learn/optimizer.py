"""The optimiser interface: gradient clipping and an update rule, on one flat vector of weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeAlias

from torch import Tensor, nn

from outrider.errors import UsageError
from outrider.settings.learning import UpdateSettings
from outrider.state import Stateful

RunAll: TypeAlias = Callable[[Sequence[Callable[[], None]]], None]
"""Runs functions that share nothing, in any order or side by side."""


def in_turn(jobs: Sequence[Callable[[], None]]) -> None:
    for job in jobs:
        job()


class Optimizer(Stateful, ABC):
    """The parameters become views of `weights`. A step never waits for the device.

    A subclass implements `update`, and lists its state tensors in `saved`. Those go into each
    checkpoint, and asynchronous workers share them.
    """

    saved: ClassVar[tuple[str, ...]] = ("steps",)

    def __init__(
        self, parameters: Sequence[nn.Parameter], rate: Tensor, settings: UpdateSettings
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.rate, self.max_norm = rate, settings.max_grad_norm
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self._addresses = [*map(Tensor.data_ptr, self.parameters)]
        self.steps = self.weights.new_zeros(())

    @abstractmethod
    def update(self, gradient: Tensor) -> None:
        """Change `weights` in place, given the clipped gradient. `steps` counts this step."""

    def refresh(self, run_all: RunAll = in_turn) -> None:
        """Do any work that is too slow for each step. It is called once after each phase."""

    def step(self, gradient: Tensor) -> Tensor:
        """Clip a flat gradient in place and descend it. Return its norm before clipping."""
        self.check_parameters()
        norm = gradient.dot(gradient).sqrt_()
        self.steps.add_(1)
        self.update(gradient.div_(norm.div(self.max_norm).clamp_(min=1)))
        return norm

    def check_parameters(self) -> None:
        """Raise if a parameter is no longer a view of `weights`."""
        if [*map(Tensor.data_ptr, self.parameters)] != self._addresses:
            raise UsageError(
                "a parameter has been taken from its optimiser, which could no longer train it."
                " Either two optimisers share it (actor's, critic's, bonus's, another run's), or"
                " its .data was assigned. Give each class its own layers, and change them in place."
            )


def segments(flat: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return a view of a flat vector for each parameter, in that parameter's shape."""
    parts = flat.split_with_sizes([parameter.numel() for parameter in parameters])
    return [part.view_as(parameter) for part, parameter in zip(parts, parameters, strict=True)]
