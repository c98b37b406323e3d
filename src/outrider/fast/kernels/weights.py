"""What the shards of one program share: the weights, and the sums of their gradients."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from outrider.fast.kernels import layers
from outrider.fast.kernels.program import Program
from outrider.fast.kernels.team import Team
from outrider.learn.optimizer import segments

MOST_SHARDS = 16
SUMMED_AT_ONCE = 4096  # the fewest numbers that are worth a task


class Weights:
    """The `parameters` are those that learn. Their gradients end up in `gradient`."""

    def __init__(self, parameters: Sequence[Tensor] = ()) -> None:
        self.gradient = torch.zeros(sum(parameter.numel() for parameter in parameters))
        self.totals = dict(zip(parameters, segments(self.gradient, parameters), strict=True))
        self._parts: dict[Tensor, list[Tensor]] = {}
        self._copies: dict[Tensor, tuple[Tensor, Tensor]] = {}  # with their orders

    def new_gradient(self, weight: Tensor) -> Tensor:
        """Return zeros to which one shard alone adds its part of the weight's gradient."""
        if weight not in self.totals:
            return torch.empty(0)
        parts = self._parts.setdefault(weight, [])
        parts.append(torch.zeros_like(weight) if parts else self.totals[weight])
        return parts[-1]

    def permuted(self, weight: Tensor, order: Tensor) -> Tensor:
        """Return a stand-in for `weight.flatten()[order]`, which `before` keeps up to date."""
        if weight not in self._copies:
            self._copies[weight] = torch.empty(order.shape), order.contiguous()
            if weight in self.totals:
                self.totals[self._copies[weight][0]] = torch.zeros(order.shape)
        return self._copies[weight][0]

    def before(self, team: Team) -> Program:
        """Return what must run whenever the weights have changed."""
        tasks = [
            Program().add(layers.gather, order.numel(), 1, weight, order, copy)
            for weight, (copy, order) in self._copies.items()
        ]
        return team.each(tasks)

    def after(self, team: Team) -> Program:
        """Return what sums the shards' gradients, always in the same order."""
        sums, restoring = [], []
        for total, *parts in self._parts.values():
            for span in spans(total.numel(), SUMMED_AT_ONCE) if parts else ():
                sums.append(task := Program())
                for part in parts:
                    both = total.view(-1)[span], part.view(-1)[span]
                    task.add(layers.absorb, span.stop - span.start, *both)
        for weight, (copy, order) in self._copies.items():
            if copy in self._parts:
                size, total = order.numel(), self.totals[copy]
                task = Program().add(layers.scatter, size, 1, self.totals[weight], order, total)
                restoring.append(task.add(layers.clear, size, 1, total))
        return team.each(sums).then(team.each(restoring))


def spans(total: int, least: int) -> list[slice]:
    """Split a range evenly, into as many shards as can each have `least`."""
    count = max(1, min(MOST_SHARDS, total // least))
    return [slice(*ends) for ends in pairwise(total * i // count for i in range(count + 1))]
