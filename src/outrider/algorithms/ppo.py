"""Proximal policy optimisation (Schulman et al. 2017): epochs of one clipped loss."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from outrider.algorithms.base import Algorithm
from outrider.learn import losses
from outrider.settings import values as v
from outrider.settings.learning import NetworkSettings, Shape, scheduled
from outrider.settings.traits import Needs, Short, Trait

if TYPE_CHECKING:
    from torch import Tensor

    from outrider.learn.builder import PhaseBuilder, Terms
    from outrider.learn.minibatches import Batch
    from outrider.learn.phase import Phase
    from outrider.nets.actor_critic import ActorCritic, Inputs, Outputs
    from outrider.spaces.spaces import Spaces


@dataclass
class PPOLoss:
    """L = L_clip + c₁·L_value - c₂·H, the paper's equation 9 negated."""

    settings: PPOSettings
    network: ActorCritic
    surrogate: Callable[[Tensor, Tensor, Tensor], Tensor]
    clip: Tensor
    ent_coef: Tensor
    extras: Terms
    augment: Callable[[Batch], Inputs] | None  # RAD (Laskin et al. 2020)

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.network.forward(self.augment(batch) if self.augment else batch.inputs)

        log_ratio = outputs.policy.log_prob(batch.actions) - batch.log_probs
        ratio = log_ratio.exp()
        policy_loss = self.surrogate(ratio, batch.advantages, self.clip)
        value_loss = self._value_loss(outputs.values, batch)
        entropy = outputs.policy.entropy().mean()
        extras = {name: term(batch, outputs) for name, term in self.extras.items()}

        loss = policy_loss + self.settings.value_coef * value_loss - self.ent_coef * entropy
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
        unit, clip = self.network.value_head.std, self.settings.value_clip  # 1 without PopArt
        values, returns = values / unit, batch.returns / unit
        if clip is None:
            return losses.value_error(values, returns)
        old = batch.values / unit  # only the task's stream, the first, is clipped
        task = losses.clipped_value_error(values[:, :1], returns[:, :1], old[:, :1], clip)
        return task + losses.value_error(values[:, 1:], returns[:, 1:])


def drac_loss(
    network: ActorCritic, shift: Callable[[Batch], Inputs], coef: float, batch: Batch, base: Outputs
) -> Tensor:
    """KL(π(s) ‖ π(s̃)) + (V(s̃) - V(s))² / 2, for s̃ a shifted s (Raileanu et al. 2021)."""
    moved, unit = network.forward(shift(batch)), network.value_head.std
    value_term = 0.5 * losses.value_error(moved.values / unit, base.values.detach() / unit)
    return coef * (moved.policy.kl_from(base.policy).mean() + value_term)


SEPARATE = Needs("--ppo.separate-optimizers true", lambda c: c.ppo.separate_optimizers)
KL_SCHEDULE = Needs("--ppo.learning-rate-schedule kl", lambda c: c.ppo.follows_kl())
SURROGATES = {"clip": losses.clipped_surrogate, "spo": losses.spo_surrogate}
Surrogate = Annotated[v.Text, v.OneOf(tuple(SURROGATES), True, "module:function")]
DRAC = Needs("--ppo.augmentation drac", lambda c: c.ppo.augmentation == "drac")


class PPOSettings(Algorithm):
    minibatch_size: v.Count = 256
    """Steps of the rollout that each gradient step learns from."""
    learning_rate_schedule: v.Choice[Literal["constant", "linear", "floor", "kl"]] = "constant"  # type: ignore[assignment]
    """linear moves it to learning_rate_end over the run; floor moves toward 0 until it meets that;
    kl adapts it so that each update changes the policy by about desired_kl."""
    desired_kl: Annotated[v.Positive, KL_SCHEDULE] = 0.01
    """The rate falls 1.5-fold after an update with over twice this KL, and rises below half."""
    surrogate: Annotated[Surrogate, Short(), Trait.CODE] = "clip"
    """What the policy maximises: PPO's clipped objective, SPO's, or a function of your own."""
    clip: v.Positive = 0.2
    """PPO's ε, at the start: how far from 1 an update pushes an action's probability ratio."""
    clip_schedule: Shape = "constant"
    """linear moves it to clip_end over the run; floor moves toward 0 until it meets that."""
    clip_end: Annotated[v.Weight, scheduled("clip")] = 0.0
    """Where the clip range's schedule ends."""
    value_coef: v.Weight = 0.5
    """The weight of the critic's mean squared error in the loss."""
    value_clip: v.OrNone[v.Positive] = None
    """How far an update pushes the critic's estimate from what it was. none sets no limit."""
    target_kl: v.OrNone[v.Positive] = None
    """End an update early once the policy has moved by 1.5 times this KL divergence."""
    shared_network: Annotated[v.OrAuto[bool], Trait.INHERITED] = None
    """Whether actor and critic share one encoder and memory. auto does, unless the encoder is
    mlp."""
    separate_optimizers: bool = False
    """Give separate networks an optimiser and a gradient clip each."""
    value_learning_rate: Annotated[v.OrAuto[v.Positive], SEPARATE] = None
    """The step size of a critic with its own optimiser. auto follows learning_rate."""
    augmentation: v.Choice[Literal["none", "drac", "rad"]] = "none"
    """Also train on randomly shifted images: for consistency (drac), or in PPO's own loss (rad)."""
    drac_coef: Annotated[v.Positive, DRAC] = 0.1
    """The weight of drac's consistency terms."""

    def phases(self, build: PhaseBuilder) -> list[Phase[Any]]:
        extras = dict(build.extra_losses)
        if self.augmentation == "drac":
            extras["drac_loss"] = partial(drac_loss, build.network, build.shifted, self.drac_coef)
        clip = build.schedule("clip", self.clip, self.clip_schedule, self.clip_end)
        rad = build.shifted if self.augmentation == "rad" else None
        surrogate = SURROGATES.get(self.surrogate) or build.surrogate(self.surrogate)
        loss = PPOLoss(self, build.network, surrogate, clip, build.ent_coef, extras, rad)
        if self.separate_optimizers:
            optimizers = [build.actor_optimizer(), build.critic_optimizer(self.value_learning_rate)]
        else:
            optimizers = [build.network_optimizer()]
        minibatches = build.minibatches(self.minibatch_size, self.augments())
        phase = build.phase(
            "train/",
            loss,
            optimizers,
            minibatches,
            epochs=self.epochs,
            target_kl=self.target_kl,
            desired_kl=self.desired_kl if self.follows_kl() else None,
        )
        return [phase]

    def choose(self, network: NetworkSettings, spaces: Spaces) -> dict[str, Any]:
        differs = network.critic_hidden is not None or spaces.critic_keys
        is_separate = network.encoder == "mlp" or self.separate_optimizers or differs
        return {"shared_network": not is_separate}

    def conflicts(self, spaces: Spaces) -> Iterator[str]:
        if self.augments() and not spaces.has("image"):
            yield "ppo.augmentation needs image observations. Set it to none."
        if spaces.critic_keys and self.shared_network:
            yield "env.critic_keys needs separate networks. Use --ppo.shared-network false."
        if self.separate_optimizers and self.shared_network:
            yield "ppo.separate_optimizers needs separate networks. Use --ppo.shared-network false."

    def shares_trunk(self) -> bool:
        return bool(self.shared_network)

    def runs_users_code(self) -> bool:
        return super().runs_users_code() or self.surrogate not in SURROGATES

    def follows_kl(self) -> bool:
        return self.learning_rate_schedule == "kl"

    def augments(self) -> bool:
        return self.augmentation != "none"
