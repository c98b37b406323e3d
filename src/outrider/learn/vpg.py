"""Vanilla policy gradient: one step for the policy, then many for the value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from outrider.core import losses
from outrider.learn.minibatches import Batch
from outrider.nets.actor_critic import ActorCritic, Outputs


@dataclass
class PolicyGradientLoss:
    network: ActorCritic
    ent_coef: Tensor
    extras: Mapping[str, Callable[[Batch, Outputs], Tensor]] = field(default_factory=dict)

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
    network: ActorCritic

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        unit = self.network.value_head.std  # 1 unless values are normalised
        values = self.network.values(batch.inputs)
        return {"loss": losses.value_error(values / unit, batch.returns / unit)}
