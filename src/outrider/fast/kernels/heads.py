"""The policy's head and the value's, added to a graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from outrider.fast.kernels import losses, policy
from outrider.fast.kernels.graph import Graph, Matrix
from outrider.fast.kernels.program import Cell
from outrider.nets.heads import PolicyHead, ValueHead
from outrider.spaces.actions import Actions
from outrider.spaces.fields import MASK


class PolicyGraph:
    """Computes each row's `log_prob` and `entropy`. With `noise`, it first draws the `actions`.

    To learn, it needs `entropy_weight` (the coefficient and the minibatch's size), and the loss
    must fill `grad_log_prob`.
    """

    def __init__(
        self,
        graph: Graph,
        features: list[Matrix],
        head: PolicyHead,
        space: Actions,
        actions: Cell,
        noise: Sequence[Cell] = (),
        entropy_weight: tuple[Tensor, Cell] | tuple[()] = (),
    ) -> None:
        add, rows = graph.forward.add, graph.rows
        self.log_prob, self.entropy = (graph.zeros(rows, 1).values for _ in range(2))
        self.grad_log_prob = torch.empty(graph.source.slice)
        taken = rows, graph.steps, actions, space.width
        upstream = self.grad_log_prob, *entropy_weight
        if (discrete := head.choices) is not None:
            logits = graph.linear(features, discrete.logits.weight, discrete.logits.bias)
            probs, sizes = torch.empty_like(logits.values), torch.tensor(space.sizes)
            if masks := graph.source.stored.get(MASK):
                add(policy.mask_logits, rows, logits.width, logits.values, masks, graph.frames)
            options = len(sizes), sizes, logits.values
            add(policy.log_softmax, rows, *options, probs)
            if noise:
                add(policy.sample_discrete, *taken, *options, noise[0], max(space.sizes))
            add(policy.score_discrete, *taken, *options, probs, self.log_prob, self.entropy)
            graph.back(policy.discrete_backward, *taken, *options, probs, *upstream, logits.grad)
        if (continuous := head.numbers) is not None:
            means = graph.linear(features, continuous.mean.weight, continuous.mean.bias)
            self.means = means
            log_stds, z_scores = continuous.log_std, torch.empty_like(means.values)
            gaussian = means.width, means.values, log_stds
            if noise:
                add(policy.sample_gaussian, *taken, *gaussian, noise[-1])
            add(policy.score_gaussian, *taken, *gaussian, z_scores, self.log_prob, self.entropy)
            scored = rows, means.width, log_stds, z_scores
            grads = means.grad, graph.gradient(log_stds)
            graph.back(policy.gaussian_backward, *scored, *upstream, *grads)


class ValueGraph:
    def __init__(self, graph: Graph, features: list[Matrix], head: ValueHead) -> None:
        self.graph = graph
        self.outputs = outputs = graph.linear(features, head.linear.weight, head.linear.bias)
        self.given: tuple[int | Tensor, ...] = outputs.width, outputs.values, head.mean, head.std

    def store(self, values: Cell) -> None:
        graph = self.graph
        graph.forward.add(losses.store_values, graph.rows, graph.steps, *self.given, values)
