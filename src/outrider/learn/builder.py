"""What an algorithm builds its phases from: schedules, optimisers and minibatches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

from torch import Tensor, nn

from outrider.learn import losses
from outrider.learn.advantages import AdvantageEstimator
from outrider.learn.augmentation import shifted
from outrider.learn.engine import Engine
from outrider.learn.extra_loss import Loss
from outrider.learn.minibatches import Batch, Minibatches
from outrider.learn.optimizer import Optimizer
from outrider.learn.phase import Phase
from outrider.learn.schedules import Schedule, rate_for_kl
from outrider.learn.surrogate import as_loss
from outrider.nets.actor_critic import Outputs
from outrider.nets.heads import GaussianHead
from outrider.settings.learning import OPTIMIZERS, UpdateSettings
from outrider.spaces.spaces import Spaces
from outrider.types import Metrics

Terms: TypeAlias = dict[str, Callable[[Batch, Outputs], Tensor]]  # to add to a loss, by name


@dataclass
class BoundPenalty:
    head: GaussianHead
    coef: float

    def __call__(self, batch: Batch, outputs: Outputs) -> Tensor:
        means = outputs.policy.parts[-1].mean  # type: ignore[union-attr]
        return self.coef * losses.bound_excess(means, self.head.low, self.head.high)


class PhaseBuilder:
    """Keeps each schedule and optimiser that it makes, by name, for the trainer to save."""

    def __init__(
        self,
        settings: UpdateSettings,
        spaces: Spaces,
        engine: Engine,
        estimator: AdvantageEstimator,
        whole_rollout: Minibatches,
        extra_loss: Loss | None,
        load: Callable[[str, str], Callable[..., Any]],  # returns the code that a setting names
    ) -> None:
        self.settings, self.network = settings, estimator.network
        self._engine, self._whole_rollout, self._load = engine, whole_rollout, load
        self.schedules: dict[str, Schedule] = {}
        self.optimizers: dict[str, Optimizer] = {}
        self.ent_coef = self.schedule(
            "ent_coef", settings.ent_coef, settings.ent_coef_schedule, settings.ent_coef_end
        )
        self.shifted = partial(shifted, [f.name for f in spaces.fields if f.kind == "image"])
        self._reestimate = estimator.reestimate if settings.recompute_advantages else None
        self.extra_losses: Terms = {}
        if settings.bound_coef and (head := self.network.policy_head.numbers) is not None:
            self.extra_losses["bound_loss"] = BoundPenalty(head, settings.bound_coef)
        self._actor_parameters = self.network.actor_parameters()
        if extra_loss is not None:
            self.extra_losses["extra_loss"] = extra_loss
            self._actor_parameters += extra_loss.parameters()

    def phase(
        self,
        prefix: str,
        loss: Callable[[Batch], dict[str, Tensor]],
        optimizers: Sequence[Optimizer],
        minibatches: Minibatches,
        epochs: int,
        target_kl: float | None = None,
        desired_kl: float | None = None,
    ) -> Phase[Batch]:
        """Return a phase. With `desired_kl`, its KL sets the next update's learning rate.

        Make all optimisers first: each moves its weights, and an engine may note where they are.
        """
        return Phase(
            prefix,
            loss,
            optimizers,
            minibatches,
            epochs,
            reestimate=self._reestimate,
            target_kl=target_kl,
            on_end=partial(self._adapt_rate, desired_kl) if desired_kl else None,
            make_epoch=self._engine.epoch,
            is_paced=True,
            run_all=self._engine.run_all,
        )

    def minibatches(self, size: int | None = None, augment: bool = False) -> Minibatches:
        """Return minibatches of `size` steps, or of the rollout. `shifted` needs `augment`."""
        return replace(self._whole_rollout, size=size or self._whole_rollout.size, augment=augment)

    def surrogate(self, reference: str) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """Return the loss for a user's own policy objective."""
        return as_loss(f"the surrogate {reference}", self._load("surrogate", reference))

    def network_optimizer(self) -> Optimizer:
        return self.optimizer("network", self._actor_parameters + self.network.critic_parameters())

    def actor_optimizer(self) -> Optimizer:
        return self.optimizer("actor", self._actor_parameters)

    def critic_optimizer(self, rate: float | None) -> Optimizer:
        return self.optimizer("critic", self.network.critic_parameters(), "value_", rate)

    def optimizer(
        self, name: str, weights: list[nn.Parameter], prefix: str = "", rate: float | None = None
    ) -> Optimizer:
        """Return an optimiser. A `rate` of its own follows the main schedule in proportion."""
        main, start = self.settings, rate or self.settings.learning_rate
        end = main.learning_rate_end * (start / main.learning_rate)
        value = self.schedule(f"{prefix}learning_rate", start, main.learning_rate_schedule, end)
        if prefix:
            self.schedules[f"{prefix}learning_rate"].leader = self.schedules["learning_rate"]
        file = "adam" if name == "bonus" else main.optimizer
        kind = getattr(import_module(f"outrider.learn.{file}"), OPTIMIZERS[file])
        self.optimizers[name] = kind(weights, value, main)
        return self.optimizers[name]

    def schedule(self, name: str, start: float, shape: str, end: float) -> Tensor:
        """Return the tensor that holds a new schedule's current value."""
        self.schedules[name] = Schedule(start, shape, end, self.network.device)
        return self.schedules[name].value

    def _adapt_rate(self, desired_kl: float, means: Metrics) -> None:
        schedule = self.schedules["learning_rate"]
        rate = schedule.start if schedule.held is None else schedule.held
        schedule.held = rate_for_kl(rate, means["kl"], desired_kl)
