"""A phase of an update: a loss, its optimisers, and epochs of minibatches."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic

import torch
from torch import Tensor

from outrider.errors import NonFiniteError
from outrider.learn.adam import Adam
from outrider.learn.advantages import Experience
from outrider.learn.minibatches import B, Slices
from outrider.system.communicator import Synchronized
from outrider.types import Metrics


class Phase(Synchronized, Generic[B]):
    """`loss` gives named terms, of which the one called "loss" is minimised and all are logged."""

    def __init__(
        self,
        prefix: str,
        loss: Callable[[B], dict[str, Tensor]],
        optimizers: Sequence[Adam],
        minibatches: Callable[[Experience], Iterator[Slices[B]]],
        epochs: int,
        reestimate: Callable[[Experience], Experience] | None = None,
        target_kl: float | None = None,
    ) -> None:
        self.prefix, self.loss, self.optimizers = prefix, loss, optimizers
        self.minibatches, self.epochs = minibatches, epochs
        self.reestimate, self.target_kl = reestimate, target_kl
        self.parameters = [each for optimizer in optimizers for each in optimizer.parameters]
        self.term_names: list[str] = []
        self.afterwards: Callable[[Metrics], None] = lambda _: None  # is given each run's means
        # A fast path may put a compiled version in its place.
        self.gradient: Callable[[B], tuple[Tensor, Tensor]] = self._gradient

    def run(self, experience: Experience) -> Metrics:
        """Train, and give the mean of each term over all gradient steps."""
        history: list[Metrics] = []
        for epoch in range(self.epochs):
            if epoch and self.reestimate:
                experience = self.reestimate(experience)
            history.append(self._run_epoch(experience))
            if self.target_kl and history[-1]["kl"] > 1.5 * self.target_kl:
                break
        means = {name: sum(each[name] for each in history) / len(history) for name in history[0]}
        means["epochs"] = len(history)
        self.afterwards(means)
        return {self.prefix + name: mean for name, mean in means.items()}

    def descend_epoch(self, experience: Experience) -> list[list[float]]:
        """A gradient step on each minibatch. Gives the terms and the gradient's norm of each."""
        comm, logged = self.comm, []
        for slices in self.minibatches(experience):
            comm.pull(self.optimizers[0])
            gradient, terms = self._accumulate(slices)
            with comm.exclusive(self.optimizers[0]):
                logged += [terms, self._descend(comm.all_reduce_mean(gradient))[None]]
        # The only place where an update waits for the device.
        return comm.all_reduce_mean(torch.cat(logged)).view(-1, len(self.term_names) + 1).tolist()

    def _run_epoch(self, experience: Experience) -> Metrics:
        table = self.descend_epoch(experience)
        names = [*self.term_names, "grad_norm"]
        for row in table:
            if not math.isfinite(sum(row)):
                bad = [name for name, x in zip(names, row, strict=True) if not math.isfinite(x)]
                quantity = "gradient" if bad == ["grad_norm"] else "loss"
                raise NonFiniteError(f"non-finite {quantity} ({self.prefix}{', '.join(bad)})")
        columns = zip(*table, strict=True)
        return {name: sum(each) / len(table) for name, each in zip(names, columns, strict=True)}

    def _accumulate(self, slices: Slices[B]) -> tuple[Tensor, Tensor]:
        batch, share = next(slices)
        gradient, terms = self.gradient(batch)
        if share < 1:
            gradient, terms = gradient.mul_(share), terms * share
            for batch, share in slices:
                more_gradient, more_terms = self.gradient(batch)
                gradient.add_(more_gradient, alpha=share)
                terms.add_(more_terms, alpha=share)
        return gradient, terms

    def _gradient(self, batch: B) -> tuple[Tensor, Tensor]:
        terms = self.loss(batch)
        self.term_names = list(terms)
        parts = torch.autograd.grad(terms["loss"], self.parameters, materialize_grads=True)
        flat = torch.cat([part.reshape(-1) for part in parts])
        return flat, torch.stack([term.detach() for term in terms.values()])

    def _descend(self, gradient: Tensor) -> Tensor:
        if len(self.optimizers) == 1:
            return self.optimizers[0].step(gradient)
        parts = gradient.split_with_sizes([len(each.weights) for each in self.optimizers])
        norms = [each.step(part) for each, part in zip(self.optimizers, parts, strict=True)]
        return torch.stack(norms).square().sum().sqrt()
