"""Vanilla policy gradient (Sutton et al. 2000): a step for the policy, then many for the value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from outrider.algorithms.base import Algorithm
from outrider.learn import losses
from outrider.settings import values as v
from outrider.settings.learning import Normalization

if TYPE_CHECKING:
    from torch import Tensor

    from outrider.learn.builder import PhaseBuilder, Terms
    from outrider.learn.minibatches import Batch
    from outrider.learn.phase import Phase
    from outrider.nets.actor_critic import ActorCritic


@dataclass
class PolicyLoss:
    """L = -E[A · log π(a | s)] - c·H."""

    network: ActorCritic
    ent_coef: Tensor
    extras: Terms

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.network.forward(batch.inputs)
        log_probs = outputs.policy.log_prob(batch.actions)
        policy_loss = losses.policy_gradient(log_probs, batch.advantages)
        entropy = outputs.policy.entropy().mean()
        extras = {name: term(batch, outputs) for name, term in self.extras.items()}
        return {
            "loss": sum(extras.values(), policy_loss - self.ent_coef * entropy),
            "policy_loss": policy_loss,
            "entropy": entropy,
            "kl": losses.kl_estimate(log_probs.detach() - batch.log_probs),  # 0: it is on-policy
            **extras,
        }


@dataclass
class ValueLoss:
    """L = E[(V(s) - R)²]."""

    network: ActorCritic

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        unit = self.network.value_head.std  # 1 without PopArt
        values = self.network.values(batch.inputs)
        return {"loss": losses.value_error(values / unit, batch.returns / unit)}


class VPGSettings(Algorithm):
    epochs: v.Count = 80
    """How many times the critic is trained on each rollout. The policy takes one gradient step."""
    minibatch_size: v.OrAuto[v.Count] = None
    """Steps of the rollout that each of the critic's gradient steps learns from. auto is all."""
    value_learning_rate: v.OrAuto[v.Positive] = 1e-3
    """The critic's step size. auto follows learning_rate."""
    advantages: Normalization = "none"
    """Standardise advantages within each minibatch, each rollout or the whole run, or not at
    all."""
    max_grad_norm: v.Positive = 10.0
    """Each optimiser's gradient is clipped to this norm."""
    adam_epsilon: v.Positive = 1e-8
    """Adam's ε, which is added to the denominator of its step."""

    def phases(self, build: PhaseBuilder) -> list[Phase[Any]]:
        policy = PolicyLoss(build.network, build.ent_coef, build.extra_losses)
        value = ValueLoss(build.network)
        actor, critic = build.actor_optimizer(), build.critic_optimizer(self.value_learning_rate)
        whole, parts = build.minibatches(), build.minibatches(self.minibatch_size)
        return [
            build.phase("train/", policy, [actor], whole, epochs=1),
            build.phase("train/value_", value, [critic], parts, self.epochs),
        ]

    def bonus_batches(self) -> tuple[int, int]:
        return 4, 256  # the policy has no minibatches for a bonus to share
