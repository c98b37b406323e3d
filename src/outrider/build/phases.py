"""The phases of an update, with their schedules and optimisers."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from torch import Tensor, nn

from outrider.config.settings import Config
from outrider.config.values import resolved
from outrider.core.spaces import Spaces
from outrider.learn.adam import Adam
from outrider.learn.advantages import Estimator
from outrider.learn.extra_losses import DrAC, Loss
from outrider.learn.minibatches import Batch, Minibatches, MinibatchShares, Steps
from outrider.learn.phase import Phase
from outrider.learn.ppo import PPOLoss
from outrider.learn.schedules import Schedule
from outrider.learn.vpg import PolicyGradientLoss, ValueLoss
from outrider.nets.actor_critic import ActorCritic, Outputs
from outrider.rewards.bonus import Bonus

VPG_BONUS_EPOCHS, VPG_BONUS_MINIBATCH = 4, 256  # VPG has no minibatches for a bonus to share


class PhaseBuilder:
    """Keeps each schedule and optimiser that it makes, by name."""

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        estimator: Estimator,
        extra_loss: Loss | None,
        rng: np.random.Generator,
    ) -> None:
        self.config, self.spaces, self.rng = config, spaces, rng
        self.network: ActorCritic = estimator.network
        self.schedules: dict[str, Schedule] = {}
        self.optimizers: dict[str, Adam] = {}
        settings = config.update
        self._reestimate = estimator.reestimate if settings.recompute_advantages else None
        self._ent_coef = self._schedule(
            "ent_coef", settings.ent_coef, settings.ent_coef_schedule, settings.ent_coef_end
        )
        self._actor, self._critic = (
            self.network.actor_parameters(),
            self.network.critic_parameters(),
        )
        self._extras: dict[str, Callable[[Batch, Outputs], Tensor]] = {}
        if extra_loss is not None:
            self._extras["extra_loss"] = extra_loss
            self._actor += extra_loss.parameters()

    def algorithm(self) -> list[Phase[Any]]:
        return self._ppo() if self.config.algo == "ppo" else self._vpg()

    def for_bonus(self, bonus: Bonus | None) -> list[Phase[Any]]:
        """The phase that trains a bonus's own networks, if it has any."""
        if bonus is None or not any(each.requires_grad for each in bonus.parameters()):
            return []
        config, settings = self.config, self.config.bonus
        epochs, size = config.ppo.epochs, config.ppo.minibatch_size
        if config.algo == "vpg":
            epochs, size = VPG_BONUS_EPOCHS, VPG_BONUS_MINIBATCH
        shares = MinibatchShares(size, settings.share, resolved(config.speed.slice_size), self.rng)
        optimizer = self._adam("bonus", bonus.parameters(), "bonus_", settings.learning_rate)

        def loss(steps: Steps) -> dict[str, Tensor]:
            return {"loss": bonus.loss(steps.rollout, steps.numbers)}

        return [Phase("bonus/", loss, [optimizer], shares, epochs)]

    def _ppo(self) -> list[Phase[Any]]:
        ppo = self.config.ppo
        images = [field.name for field in self.spaces.fields if field.kind == "image"]
        if ppo.augmentation == "drac":
            self._extras["drac_loss"] = DrAC(self.network, images, ppo.drac_coef)
        clip = self._schedule("clip", ppo.clip, ppo.clip_schedule, ppo.clip_end)
        rad = images if ppo.augmentation == "rad" else []
        loss = PPOLoss(
            self.network, clip, self._ent_coef, ppo.value_coef, ppo.value_clip, rad, self._extras
        )
        if ppo.separate_optimizers:
            optimizers = self._separate_optimizers()
        else:
            optimizers = [self._adam("network", self._actor + self._critic)]
        minibatches = self._minibatches(ppo.minibatch_size, augment=ppo.augmentation != "none")
        return [
            Phase(
                "train/", loss, optimizers, minibatches, ppo.epochs, self._reestimate, ppo.target_kl
            )
        ]

    def _vpg(self) -> list[Phase[Any]]:
        vpg, network = self.config.vpg, self.network
        actor, critic = self._separate_optimizers()
        policy_loss = PolicyGradientLoss(network, self._ent_coef, self._extras)
        whole, parts = map(
            self._minibatches, (self.config.rollout_size, resolved(vpg.minibatch_size))
        )
        return [
            Phase("train/", policy_loss, [actor], whole, epochs=1),
            Phase(
                "train/value_", ValueLoss(network), [critic], parts, vpg.epochs, self._reestimate
            ),
        ]

    def _minibatches(self, size: int, augment: bool = False) -> Minibatches:
        speed = self.config.speed
        return Minibatches(
            size=size,
            length=resolved(self.config.network.sequence_length),
            slice_size=resolved(speed.slice_size),
            rng=self.rng,
            standardize_advantages=self.config.update.advantages == "minibatch",
            distinct=resolved(speed.distinct_observations),
            augment=augment,
        )

    def _separate_optimizers(self) -> list[Adam]:
        value_rate = self.config.update.value_learning_rate
        return [
            self._adam("actor", self._actor),
            self._adam("critic", self._critic, "value_", value_rate),
        ]

    def _adam(
        self,
        name: str,
        parameters: Iterable[nn.Parameter],
        prefix: str = "",
        rate: float | None = None,
    ) -> Adam:
        """An optimiser with a rate of its own follows the main schedule in proportion."""
        settings = self.config.update
        start = rate or settings.learning_rate
        end = settings.learning_rate_end * (start / settings.learning_rate)
        value = self._schedule(
            f"{prefix}learning_rate", start, settings.learning_rate_schedule, end
        )
        self.optimizers[name] = Adam(
            [*parameters], value, settings.adam_epsilon, settings.max_grad_norm
        )
        return self.optimizers[name]

    def _schedule(self, name: str, start: float, shape: str, end: float) -> Tensor:
        self.schedules[name] = Schedule(start, shape, end, self.network.device)
        return self.schedules[name].value
