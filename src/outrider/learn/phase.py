"""A phase of an update: a loss, its optimisers, and epochs of minibatches."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Protocol

import torch
from torch import Tensor

from outrider.errors import NonFiniteError
from outrider.learn.advantages import Experience
from outrider.learn.minibatches import B, Slices
from outrider.learn.optimizer import Optimizer, RunAll, in_turn
from outrider.system.communicator import Synchronized
from outrider.types import Metrics


class Epoch(Protocol):
    """Takes one gradient step on each minibatch of a phase. The engine makes it."""

    def __call__(self, experience: Experience) -> Metrics:
        """Return the mean over those steps of each term of the loss, and of `grad_norm`."""


class Phase(Synchronized, Generic[B]):
    """Trains on a rollout for some epochs.

    Args:
        prefix: Goes before the name of each metric.
        loss: Returns named terms. The one called "loss" is minimised, and all are logged.
        reestimate: Computes the advantages again before each epoch but the first.
        target_kl: The phase stops after an epoch whose mean KL is over 1.5 times this.
        on_end: Is called with the phase's means.
        make_epoch: An engine's `epoch`. Without it, the phase runs in plain torch.
        is_paced: Whether its learning rate is multiplied by each experience's `pace`.
        run_all: An engine's `run_all`, for the optimisers' slow work after the last epoch.
        is_idle: Says when there is nothing to learn, and the phase is skipped.
    """

    def __init__(
        self,
        prefix: str,
        loss: Callable[[B], dict[str, Tensor]],
        optimizers: Sequence[Optimizer],
        minibatches: Callable[[Experience], Iterator[Slices[B]]],
        epochs: int,
        reestimate: Callable[[Experience], Experience] | None = None,
        target_kl: float | None = None,
        on_end: Callable[[Metrics], None] | None = None,
        make_epoch: "Callable[[Phase[B]], Epoch] | None" = None,
        is_paced: bool = False,
        run_all: RunAll = in_turn,
        is_idle: Callable[[], bool] = lambda: False,
    ) -> None:
        self.prefix, self.loss, self.optimizers, self.run_all = prefix, loss, optimizers, run_all
        self.minibatches, self.epochs, self.is_paced = minibatches, epochs, is_paced
        self.reestimate, self.target_kl, self.on_end = reestimate, target_kl, on_end
        self.is_idle = is_idle
        self.parameters = [weight for optimizer in optimizers for weight in optimizer.parameters]
        self.epoch: Epoch = make_epoch(self) if make_epoch else TorchEpoch(self)

    def run(self, experience: Experience) -> Metrics:
        """Train, and return the mean of each term over all gradient steps."""
        if self.is_idle():
            return {}
        history: list[Metrics] = []
        rates = [optimizer.rate.clone() for optimizer in self.optimizers]
        for optimizer in self.optimizers if self.is_paced else ():
            optimizer.rate.mul_(experience.pace)
        for epoch in range(self.epochs):
            if epoch and self.reestimate:
                experience = self.reestimate(experience)
            history.append(self.epoch(experience))
            self._check_finite(history[-1])
            if self.target_kl and history[-1]["kl"] > 1.5 * self.target_kl:
                break
        with self.comm.exclusive(self.optimizers[0]):
            for optimizer, rate in zip(self.optimizers, rates, strict=True):
                optimizer.rate.copy_(rate)
                optimizer.refresh(self.run_all)
        means = {name: sum(row[name] for row in history) / len(history) for name in history[0]}
        means["epochs"] = len(history)
        if self.on_end:
            self.on_end(means)
        return {self.prefix + name: mean for name, mean in means.items()}

    def _check_finite(self, means: Metrics) -> None:
        if not math.isfinite(sum(means.values())):
            names = [name for name, mean in means.items() if not math.isfinite(mean)]
            quantity = "gradient" if names == ["grad_norm"] else "loss"
            raise NonFiniteError(f"non-finite {quantity} ({self.prefix}{', '.join(names)})")


class TorchEpoch(Generic[B]):
    """An epoch by autograd."""

    def __init__(self, phase: Phase[B]) -> None:
        self.phase = phase
        self.term_names: list[str] = []

    def __call__(self, experience: Experience) -> Metrics:
        comm, owner, logged = self.phase.comm, self.phase.optimizers[0], []
        for slices in self.phase.minibatches(experience):
            comm.pull(owner)
            gradient, terms = self.accumulate(slices)
            with comm.exclusive(owner):
                logged += [terms, self.descend(comm.all_reduce_mean(gradient))[None]]
        names = [*self.term_names, "grad_norm"]
        # The only place where an update waits for the device.
        columns = comm.all_reduce_mean(torch.cat(logged)).view(-1, len(names)).T.tolist()
        return {name: sum(steps) / len(steps) for name, steps in zip(names, columns, strict=True)}

    def gradient(self, batch: B) -> tuple[Tensor, Tensor]:
        """Return the flat gradient of the loss, and the value of each of its terms."""
        terms = self.phase.loss(batch)
        self.term_names = list(terms)
        grads = torch.autograd.grad(terms["loss"], self.phase.parameters, materialize_grads=True)
        flat = torch.cat([grad.reshape(-1) for grad in grads])
        return flat, torch.stack([term.detach() for term in terms.values()])

    def accumulate(self, slices: Slices[B]) -> tuple[Tensor, Tensor]:
        """Return the same for a whole minibatch, as the weighted sum over its slices."""
        batch, share = next(slices)
        gradient, terms = self.gradient(batch)
        if share < 1:
            gradient, terms = gradient.mul_(share), terms * share
            for batch, share in slices:
                more_gradient, more_terms = self.gradient(batch)
                gradient.add_(more_gradient, alpha=share)
                terms.add_(more_terms, alpha=share)
        return gradient, terms

    def descend(self, gradient: Tensor) -> Tensor:
        """Step each optimiser on its part of the gradient, and return the norm before clipping."""
        optimizers = self.phase.optimizers
        if len(optimizers) == 1:
            return optimizers[0].step(gradient)
        parts = gradient.split_with_sizes([len(optimizer.weights) for optimizer in optimizers])
        norms = [optimizer.step(part) for optimizer, part in zip(optimizers, parts, strict=True)]
        return torch.stack(norms).square().sum().sqrt()
