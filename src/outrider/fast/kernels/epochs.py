"""A whole epoch of PPO or VPG as one call: gather, forward, loss, backward, clip and descend."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from outrider.algorithms import vpg
from outrider.algorithms.ppo import PPOLoss
from outrider.fast.kernels import losses, optimizers
from outrider.fast.kernels.graph import Graph, Matrix, Source
from outrider.fast.kernels.heads import PolicyGraph, ValueGraph
from outrider.fast.kernels.program import Cell, Program, in_parts
from outrider.fast.kernels.shards import in_shards
from outrider.fast.kernels.team import Team
from outrider.fast.kernels.trunk import features_of
from outrider.fast.kernels.weights import MOST_SHARDS, Weights
from outrider.learn.advantages import Experience
from outrider.learn.minibatches import Batch, Minibatches
from outrider.learn.phase import Phase, TorchEpoch
from outrider.spaces.spaces import Spaces
from outrider.system.communicator import SINGLE_PROCESS
from outrider.types import Array, Metrics

LOGGED_TERMS: dict[type, list[str]] = {  # of each loss that the kernels compute
    PPOLoss: ["loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction"],
    vpg.PolicyLoss: ["loss", "policy_loss", "entropy", "kl"],
    vpg.ValueLoss: ["loss"],
}


class KernelEpoch:
    """Takes the steps that `TorchEpoch` would, on the same minibatches."""

    def __init__(self, phase: Phase[Batch], spaces: Spaces, team: Team) -> None:
        assert isinstance(phase.minibatches, Minibatches)
        assert isinstance(phase.loss, PPOLoss | vpg.PolicyLoss | vpg.ValueLoss)
        self.phase, self.minibatches, self.spaces = phase, phase.minibatches, spaces
        self.loss, self.network = phase.loss, phase.loss.network
        names = *LOGGED_TERMS[type(self.loss)], *getattr(self.loss, "extras", ()), "grad_norm"
        self.logged = {name: losses.TERMS.index(name) for name in names}
        self.terms = np.zeros((2 * MOST_SHARDS, 16))  # each shard's, in cache lines of its own
        self._unused_terms = iter(self.terms)
        self.source = Source.of(spaces, self.minibatches.length)
        self.most = self.minibatches.size // self.source.length * self.source.length  # a minibatch
        self.first, self.size, self.total = Cell(), Cell(), Cell()  # of a minibatch; of them all
        self.actions, self.log_probs, self.values, self.returns = (Cell() for _ in range(4))
        self.raw_advantages, self.advantages = Cell(), Cell()
        self.experience: Experience | None = None

        weights = Weights(phase.parameters)
        self.gradient, self.differentiate = weights.gradient, self._differentiation(weights, team)
        self.descend = descent(phase, self.gradient, self.terms[0], team)
        self.epoch = self._whole_epoch(self.descend) if isinstance(self.descend, Program) else None

    def _whole_epoch(self, descend: Program) -> Program:
        step = Program()
        if self.minibatches.standardize_advantages:
            given = self.size, self.first, self.source.order, self.raw_advantages
            step.add(losses.standardize, *given, self.advantages)
        step.then(self.differentiate).then(descend)
        places = self.first.place, self.size.place
        return Program().add(in_parts, 0, self.total, self.most, *places, step)

    def __call__(self, experience: Experience) -> Metrics:
        is_new = experience is not self.experience
        if is_new:
            self._read(experience)
        if is_new or not self.minibatches.is_whole(experience.rollout):
            self._shuffle(experience)
        self.terms[:] = 0
        if self.epoch is None or self.phase.comm is not SINGLE_PROCESS:
            self._step_by_step(experience)
        else:
            self.epoch()
        count = -(-experience.rollout.size // self.most)
        sums = self.terms.sum(0).tolist()
        return {name: sums[i] / count for name, i in self.logged.items()}

    def _read(self, experience: Experience) -> None:
        for optimizer in self.phase.optimizers:
            optimizer.check_parameters()
        self.experience, rollout = experience, experience.rollout
        self.total.set(rollout.size)
        self.source.starts.set(np.ascontiguousarray(rollout.starts))
        self.source.hidden.set(rollout.carries.contiguous())
        self.actions.set(rollout.actions.contiguous())
        self.log_probs.set(rollout.log_probs.contiguous())
        self.values.set(_floats(experience.values))
        self.returns.set(_floats(experience.returns))
        self.advantages.set(_floats(experience.advantages))
        self.raw_advantages.set(np.ascontiguousarray(experience.advantages, np.float64))

    def _shuffle(self, experience: Experience) -> None:
        rollout, rows = experience.rollout, None
        self.order = self.minibatches.sequences(rollout).T.ravel()
        if self.source.recurs:
            _, firsts, ids = np.unique(rollout.observation_ids, True, True)
            keys, rows = np.arange(rollout.size) // self.most * rollout.size, firsts[ids]
            if self.source.length == 1:  # bring a minibatch's equal observations together
                self.order = self.order[np.argsort(keys + rows[self.order], kind="stable")]
        self.source.read(rollout.pool, self.order, np.ascontiguousarray(rollout.stacks), rows)

    def _step_by_step(self, experience: Experience) -> None:
        """Return to Python at each minibatch, for other workers or an optimiser in torch."""
        comm, owner, size = self.phase.comm, self.phase.optimizers[0], self.most
        parts = np.split(self.order, range(size, len(self.order), size))
        self.advantages.set(_floats(self.minibatches.advantages(experience, parts)))
        for number, steps in enumerate(parts):
            self.first.set(number * size)
            self.size.set(len(steps))
            comm.pull(owner)
            self.differentiate()
            with comm.exclusive(owner):
                self.gradient.copy_(comm.all_reduce_mean(self.gradient))
                self.descend()
        self.terms[:] = comm.all_reduce_mean(torch.from_numpy(self.terms)).numpy()

    def _differentiation(self, weights: Weights, team: Team) -> Program:
        """Return the gradient's program. An actor and a critic that share nothing run apart."""
        policy = not isinstance(self.loss, vpg.ValueLoss)
        value = not isinstance(self.loss, vpg.PolicyLoss)
        parts = [(policy, value)]
        if policy and value and self.network.critic_trunk is not None:
            parts = [(True, False), (False, True)]
        builders = [partial(self._add_losses, *which) for which in parts]
        shards = in_shards(builders, self.source, weights, team, self.first, self.size, self.most)
        return weights.before(team).then(shards).then(weights.after(team))

    def _add_losses(self, policy: bool, value: bool, graph: Graph) -> None:
        network, terms = self.network, next(self._unused_terms)
        trunk = network.trunk if policy else network.critic_trunk or network.trunk
        features = features_of(graph, network, trunk)
        if policy:
            self._policy_loss(graph, features, self.loss, terms)
        if value:
            self._value_loss(graph, features, self.loss, terms)

    def _policy_loss(self, graph: Graph, features: list[Matrix], loss: Any, terms: Array) -> None:
        head, is_ppo = self.network.policy_head, isinstance(loss, PPOLoss)
        weight = loss.ent_coef, self.size
        branch = PolicyGraph(graph, features, head, self.spaces.actions, self.actions, (), weight)
        given = branch.log_prob, branch.entropy, self.log_probs, self.advantages
        objective = losses.OBJECTIVES.index(loss.settings.surrogate if is_ppo else "plain")
        settings = objective, loss.clip if is_ppo else 0.0, loss.ent_coef
        rows = graph.rows, graph.steps, self.size
        graph.forward.add(
            losses.policy_objective, *rows, *given, *settings, branch.grad_log_prob, terms
        )
        if bound := loss.extras.get("bound_loss"):
            means, limits = branch.means, (bound.head.low, bound.head.high, float(bound.coef))
            shape = graph.rows, self.size, means.width
            assert means.grad is not None
            graph.forward.add(losses.bound_excess, *shape, means.values, *limits, means.grad, terms)

    def _value_loss(self, graph: Graph, features: list[Matrix], loss: Any, terms: Array) -> None:
        branch, settings = ValueGraph(graph, features, self.network.value_head), (0.0, 1.0)
        if isinstance(loss, PPOLoss):
            settings = float(loss.settings.value_clip or 0), float(loss.settings.value_coef)
        given = graph.rows, graph.steps, self.size, *branch.given, self.returns, self.values
        assert branch.outputs.grad is not None
        graph.forward.add(losses.value_error, *given, *settings, branch.outputs.grad, terms)


def descent(phase: Phase[Any], gradient: Tensor, terms: Array, team: Team) -> Callable[[], None]:
    """Return what steps the optimisers, adds the norm to `terms`, and clears the gradient.

    That is a program, unless an optimiser has none and takes its own steps in torch.
    """
    if any(type(optimizer) not in optimizers.STEPS for optimizer in phase.optimizers):
        return partial(_descend_in_torch, TorchEpoch(phase), gradient, terms)
    program, squared_norm = Program(), np.zeros(1)
    parts = gradient.split_with_sizes([len(optimizer.weights) for optimizer in phase.optimizers])
    for optimizer, part in zip(phase.optimizers, parts, strict=True):
        program.then(optimizers.clipping(part, float(optimizer.max_norm), squared_norm, team))
        program.then(optimizers.STEPS[type(optimizer)](optimizer, part, squared_norm, team))
    return program.add(optimizers.log_norm, squared_norm, terms)


def _descend_in_torch(epoch: TorchEpoch[Any], gradient: Tensor, terms: Array) -> None:
    terms[losses.GRAD_NORM] += float(epoch.descend(gradient))
    gradient.zero_()


def _floats(values: Array) -> Array:
    return values.astype(np.float32, order="C")
