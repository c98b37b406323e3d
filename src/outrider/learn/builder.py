"""What an algorithm makes its phases of: schedules, optimisers and minibatches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from torch import Tensor, nn

from outrider.learn.adam import Adam
from outrider.learn.advantages import AdvantageEstimator
from outrider.learn.augmentation import shifted
from outrider.learn.extra_loss import Loss
from outrider.learn.minibatches import Batch, Minibatches
from outrider.learn.phase import Phase
from outrider.learn.schedules import Schedule, rate_for_kl
from outrider.learn.surrogate import as_loss
from outrider.nets.actor_critic import Outputs
from outrider.settings.learning import UpdateSettings
from outrider.spaces.spaces import Spaces
from outrider.types import Metrics

Terms: TypeAlias = dict[str, Callable[[Batch, Outputs], Tensor]]  # to add to a loss, by name


class PhaseBuilder:
    """Keeps each schedule and optimiser that it makes, by name, for the trainer to save."""

    def __init__(
        self,
        settings: UpdateSettings,
        spaces: Spaces,
        estimator: AdvantageEstimator,
        whole_rollout: Minibatches,
        extra_loss: Loss | None,
        load: Callable[[str, str], Callable[..., Any]],  # the code that a setting names
    ) -> None:
        self._load = load
        self.settings, self.network, self._whole = settings, estimator.network, whole_rollout
        self.schedules: dict[str, Schedule] = {}
        self.optimizers: dict[str, Adam] = {}
        self.ent_coef = self.schedule(
            "ent_coef", settings.ent_coef, settings.ent_coef_schedule, settings.ent_coef_end
        )
        self.extra_losses: Terms = {} if extra_loss is None else {"extra_loss": extra_loss}
        self.shifted = partial(shifted, [f.name for f in spaces.fields if f.kind == "image"])
        self._reestimate = estimator.reestimate if settings.recompute_advantages else None
        self._actor = self.network.actor_parameters()
        self._actor += () if extra_loss is None else extra_loss.parameters()

    def phase(
        self,
        prefix: str,
        loss: Callable[[Batch], dict[str, Tensor]],
        optimizers: Sequence[Adam],
        minibatches: Minibatches,
        epochs: int,
        target_kl: float | None = None,
    ) -> Phase[Batch]:
        return Phase(prefix, loss, optimizers, minibatches, epochs, self._reestimate, target_kl)

    def minibatches(self, size: int | None = None, augment: bool = False) -> Minibatches:
        """Of `size` steps, or else of the whole rollout. With `augment`, `shifted` works."""
        return replace(self._whole, size=size or self._whole.size, augment=augment)

    def surrogate(self, reference: str) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        return as_loss(f"the surrogate {reference}", self._load("surrogate", reference))

    def follow_kl(self, desired: float, means: Metrics) -> None:
        """Choose the next update's learning rate."""
        rate = self.schedules["learning_rate"]
        rate.held = rate_for_kl(
            rate.start if rate.held is None else rate.held, means["kl"], desired
        )

    def network_adam(self) -> Adam:
        return self.adam("network", self._actor + self.network.critic_parameters())

    def actor_adam(self) -> Adam:
        return self.adam("actor", self._actor)

    def critic_adam(self, rate: float | None) -> Adam:
        return self.adam("critic", self.network.critic_parameters(), "value_", rate)

    def adam(
        self, name: str, weights: list[nn.Parameter], prefix: str = "", rate: float | None = None
    ) -> Adam:
        """An optimiser with a `rate` of its own follows the main schedule in proportion."""
        main, start = self.settings, rate or self.settings.learning_rate
        end = main.learning_rate_end * (start / main.learning_rate)
        value = self.schedule(f"{prefix}learning_rate", start, main.learning_rate_schedule, end)
        if prefix:
            self.schedules[f"{prefix}learning_rate"].leader = self.schedules["learning_rate"]
        self.optimizers[name] = Adam(weights, value, main.adam_epsilon, main.max_grad_norm)
        return self.optimizers[name]

    def schedule(self, name: str, start: float, shape: str, end: float) -> Tensor:
        self.schedules[name] = Schedule(start, shape, end, self.network.device)
        return self.schedules[name].value
