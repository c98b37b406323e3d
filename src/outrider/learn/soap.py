"""SOAP (Vyas et al. 2024): Adam, in the eigenbases of each weight matrix's recent gradients."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from outrider.learn.adam import Adam
from outrider.learn.optimizer import RunAll, in_turn, segments
from outrider.settings.learning import UpdateSettings

MAX_SIDE = 256  # a basis costs the cube of its side, so a longer side keeps Adam's coordinates
DECAY = 0.9  # of the covariances, at each refresh
RIDGE = 1e-5  # relative to the trace. It holds still the directions that no gradient has had


class Side(NamedTuple):
    """The rows (axis 0) or the columns (axis 1) of one weight matrix."""

    parameter: int
    axis: int
    covariance: Tensor  # the decayed sum of GGᵀ for rows, and of GᵀG for columns
    basis: Tensor  # its eigenvectors, as columns

    def of(self, parts: list[Tensor]) -> Tensor:
        """Return a view of this side's matrix among `parts`, with this side as its rows."""
        return parts[self.parameter].T if self.axis else parts[self.parameter]


class SOAP(Adam):
    """W ← W + L · Adam(LᵀGR) · Rᵀ, for the eigenvectors L of E[GGᵀ] and R of E[GᵀG].

    Other parameters take Adam's own steps. Those of vectors are multiplied by `vector_rate`.
    """

    saved = (*Adam.saved, "covariances", "bases")
    betas = (0.9, 0.99)

    def __init__(
        self, parameters: Sequence[nn.Parameter], rate: Tensor, settings: UpdateSettings
    ) -> None:
        super().__init__(parameters, rate, settings)
        identities = {
            (index, axis): torch.eye(size)
            for index, matrix in enumerate(self.matrices(self.weights))
            for axis, size in enumerate(matrix.shape)
            if not _is_vector(self.parameters[index]) and 1 < size <= MAX_SIDE
        }
        shapes = [*identities.values()]
        self.bases = torch.cat([torch.empty(0), *map(torch.ravel, shapes)]).to(self.weights.device)
        self.covariances = torch.zeros_like(self.bases)
        views = segments(self.covariances, shapes), segments(self.bases, shapes)
        self.sides = [Side(*key, *own) for key, *own in zip(identities, *views, strict=True)]
        self.factors = nn.utils.parameters_to_vector(
            torch.full_like(parameter, settings.vector_rate if _is_vector(parameter) else 1)
            for parameter in self.parameters
        )

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """Return a view for each parameter. A convolution has one row for each of its filters."""
        return [p.flatten(1) if p.ndim > 2 else p for p in segments(flat, self.parameters)]

    def update(self, gradient: Tensor) -> None:
        step = torch.zeros_like(gradient)
        gradients, steps = self.matrices(gradient), self.matrices(step)
        for side in self.sides:  # rotating one side leaves the other side's product as it was
            matrix = side.of(gradients)
            side.covariance.addmm_(matrix, matrix.T)
            matrix.copy_(side.basis.T @ matrix)
        self._add_step(step, gradient)
        for side in self.sides:
            side.of(steps).copy_(side.basis @ side.of(steps))
        self.weights.addcmul_(step, self.factors)

    def refresh(self, run_all: RunAll = in_turn) -> None:
        """Move each basis by one power iteration, and carry Adam's moments over to it."""
        means, squares = self.matrices(self.mean), self.matrices(self.square)

        def move(*sides: Side) -> None:
            for side in sides:
                ridge = RIDGE * side.covariance.diagonal().sum() + 1e-20
                moved = (side.covariance @ side.basis) / ridge + side.basis
                basis = torch.linalg.qr(moved.cpu()).Q.to(moved)  # not every device has a QR
                turn = basis.T @ side.basis
                side.of(means).copy_(turn @ side.of(means))
                side.of(squares).copy_(turn.square() @ side.of(squares))
                side.basis.copy_(basis)

        by_matrix = groupby(self.sides, lambda side: side.parameter)
        run_all([partial(move, *sides) for _, sides in by_matrix])
        self.covariances.mul_(DECAY)


def _is_vector(parameter: nn.Parameter) -> bool:
    return getattr(parameter, "is_vector", parameter.ndim == 1)
