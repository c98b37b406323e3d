"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from outrider.core import losses
from outrider.learn.augmentation import shifted
from outrider.learn.minibatches import Batch
from outrider.nets.actor_critic import ActorCritic, Outputs


@dataclass
class PPOLoss:
    network: ActorCritic
    clip: Tensor
    ent_coef: Tensor
    value_coef: float
    value_clip: float | None = None
    shifted_images: Sequence[str] = ()  # RAD (Laskin et al. 2020) trains on these shifted
    extras: Mapping[str, Callable[[Batch, Outputs], Tensor]] = field(default_factory=dict)

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        inputs = batch.inputs
        if self.shifted_images:
            inputs = shifted(inputs, self.shifted_images, batch.shifts)
        outputs = self.network.forward(inputs)

        log_ratio = outputs.policy.log_prob(batch.actions) - batch.log_probs
        ratio = log_ratio.exp()
        policy_loss = losses.clipped_surrogate(ratio, batch.advantages, self.clip)
        value_loss = self._value_loss(outputs.values, batch)
        entropy = outputs.policy.entropy().mean()
        extras = {name: term(batch, outputs) for name, term in self.extras.items()}

        loss = policy_loss + self.value_coef * value_loss - self.ent_coef * entropy
        return {
            "loss": sum(extras.values(), loss),
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": losses.kl_estimate(log_ratio.detach()),
            "clip_fraction": losses.clip_fraction(ratio.detach(), self.clip),
            **extras,
        }

    def _value_loss(self, values: Tensor, batch: Batch) -> Tensor:
        unit = self.network.value_head.std  # 1 unless values are normalised
        values, returns = values / unit, batch.returns / unit
        if self.value_clip is None:
            return losses.value_error(values, returns)
        old = batch.values / unit  # only the task's stream, the first, is clipped
        task = losses.clipped_value_error(
            values[:, :1], returns[:, :1], old[:, :1], self.value_clip
        )
        return task + losses.value_error(values[:, 1:], returns[:, 1:])
