"""RND's two networks, for it and for the bonus that is built on it."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from outrider.explore.bonuses.count import Count
from outrider.explore.bonuses.rnd import RND
from outrider.explore.bonuses.settings import BonusSettings
from outrider.fast.kernels import layers, losses
from outrider.fast.kernels.convolutions import convolved
from outrider.fast.kernels.epochs import descent
from outrider.fast.kernels.graph import Graph, Matrix, Source
from outrider.fast.kernels.program import Cell, Program
from outrider.fast.kernels.team import Team
from outrider.fast.kernels.weights import Weights
from outrider.learn.minibatches import Steps
from outrider.learn.phase import Phase, TorchEpoch
from outrider.nets.convolutions import is_picture
from outrider.rollout.storage import Rollout
from outrider.spaces.spaces import Spaces
from outrider.types import Array


class KernelRND(RND):
    def __init__(self, spaces: Spaces, settings: BonusSettings, engine: Any) -> None:
        super().__init__(spaces, settings, engine)
        self.team: Team = engine.team

    def errors(self, rollout: Rollout) -> Array:
        return self.programs.errors(rollout)

    @cached_property
    def programs(self) -> "RNDPrograms":
        """Built at the first use, by when the optimiser has moved the weights."""
        return RNDPrograms(self)


class KernelCount(KernelRND, Count):
    pass


KERNEL_BONUSES: dict[type, type] = {RND: KernelRND, Count: KernelCount}


class RNDEpoch(TorchEpoch[Steps]):
    """Keeps the loop over minibatches in Python, and takes each step in kernels."""

    def __init__(self, phase: Phase[Steps], bonus: KernelRND) -> None:
        super().__init__(phase)
        self.programs, self.term_names = bonus.programs, ["loss"]
        self.flat, self.terms = torch.empty_like(self.programs.flat), np.zeros(len(losses.TERMS))
        self.descent = descent(phase, self.flat, self.terms, bonus.team)

    def gradient(self, batch: Steps) -> tuple[Tensor, Tensor]:
        return self.programs.gradient(batch)

    def descend(self, gradient: Tensor) -> Tensor:
        self.phase.optimizers[0].check_parameters()
        self.flat.copy_(gradient)
        self.terms[:] = 0
        self.descent()
        return torch.tensor(self.terms[losses.GRAD_NORM], dtype=torch.float32)


class RNDPrograms:
    """Scoring, which also keeps the target's features, and the predictor's gradient."""

    def __init__(self, bonus: KernelRND) -> None:
        self.bonus, self.source = bonus, Source(bonus.frames)
        self.count, self.targets, self.weights, self.found = (Cell() for _ in range(4))

        graph = Graph(self.source, Weights(), bonus.team)
        flat = self._flat_inputs(graph)
        target = self._outputs(graph, bonus.target, flat)
        kept = graph.rows, target.width, self.targets, graph.frames, target.values
        graph.forward.add(layers.scatter, *kept)
        self._compare(graph, flat)
        self.scoring = self._whole(graph)

        graph = Graph(self.source, Weights([*bonus.predictor.parameters()]), bonus.team)
        prediction = self._compare(graph, self._flat_inputs(graph))
        given = prediction.values, self.targets, graph.frames, self.weights, graph.steps
        graph.back(losses.distance_backward, graph.rows, prediction.width, *given, prediction.grad)
        self.flat, self.learning = graph.weights.gradient, self._whole(graph)

    def errors(self, rollout: Rollout) -> Array:
        self.targets.set(np.zeros((len(rollout.pool), self.bonus.target.width), np.float32))
        errors = self._read(rollout, np.arange(len(rollout.pool)))
        self.scoring()
        return errors

    def gradient(self, steps: Steps) -> tuple[Tensor, Tensor]:
        following = steps.rollout.next_stacks[..., -1].ravel()[steps.numbers]
        frames, counts = np.unique(following, return_counts=True)
        self.weights.set(weights := (counts / len(following)).astype(np.float32))
        errors = self._read(steps.rollout, frames)
        self.flat.zero_()
        self.learning()
        return self.flat.clone(), torch.tensor([float(errors @ weights)])

    def _read(self, rollout: Rollout, frames: Array) -> Array:
        self.source.read(rollout.pool, np.arange(len(frames)), frames)
        self.count.set(len(frames))
        self.found.set(errors := np.empty(len(frames), np.float32))
        return errors

    def _whole(self, graph: Graph) -> Program:
        before, after = graph.weights.before(graph.team), graph.weights.after(graph.team)
        return before.then(graph.in_slices(Cell(0), self.count)).then(after)

    def _flat_inputs(self, graph: Graph) -> dict[str, Matrix]:
        whiteners: Any = self.bonus.whiteners
        return {
            field.name: graph.flat(
                field.name, graph.rows, graph.frames, whitener.numbers.width, whitener.normalizer
            )
            for field, whitener in zip(self.bonus.frames, whiteners, strict=True)
            if not is_picture(field)
        }

    def _outputs(self, graph: Graph, network: Any, flat: dict[str, Matrix]) -> Matrix:
        whiteners: Any = self.bonus.whiteners
        blocks = [
            flat.get(field.name)
            or convolved(graph, field.name, graph.rows, graph.frames, part[0], whitener.normalizer)
            for field, part, whitener in zip(
                self.bonus.frames, network.parts, whiteners, strict=True
            )
        ]
        return graph.dense(blocks, network.head)[0]

    def _compare(self, graph: Graph, flat: dict[str, Matrix]) -> Matrix:
        prediction = self._outputs(graph, self.bonus.predictor, flat)
        given = prediction.values, self.targets, graph.frames, graph.steps, self.found
        graph.forward.add(losses.distance, graph.rows, prediction.width, *given)
        return prediction
