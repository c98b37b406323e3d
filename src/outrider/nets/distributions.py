"""Distributions over flat actions. Sampling takes its noise as an input: zeros give the mode."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from outrider.nets.layers import join

HALF_LOG_TAU = 0.5 * math.log(math.tau)


@dataclass
class Categoricals:
    """Independent discrete actions. Illegal and padding options have a vanishing probability."""

    log_probs: Tensor  # [batch, actions, options]

    @property
    def width(self) -> int:
        return self.log_probs.shape[1]

    def sample(self, noise: Tensor) -> Tensor:
        """argmax(log π + Gumbel noise), the Gumbel-max trick."""
        return (self.log_probs + noise.view_as(self.log_probs)).argmax(-1).float()

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(-1, actions.long()[..., None]).sum((1, 2))

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((1, 2))

    def kl_from(self, target: "Categoricals") -> Tensor:
        fixed = target.log_probs.detach()
        return (fixed.exp() * (fixed - self.log_probs)).sum((1, 2))


@dataclass
class Gaussian:
    """A diagonal Gaussian."""

    mean: Tensor  # [batch, actions]
    log_std: Tensor

    @property
    def width(self) -> int:
        return self.mean.shape[1]

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.log_std.exp(), noise)

    def log_prob(self, actions: Tensor) -> Tensor:
        distance = (actions - self.mean) / self.log_std.exp()
        return -(0.5 * distance.square() + self.log_std + HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + HALF_LOG_TAU).expand_as(self.mean).sum(-1)

    def kl_from(self, target: "Gaussian") -> Tensor:
        mean, log_std = target.mean.detach(), target.log_std.detach()
        spread = ((2 * log_std).exp() + (mean - self.mean).square()) / (2 * self.log_std).exp()
        return (self.log_std - log_std + 0.5 * spread - 0.5).sum(-1)


@dataclass
class StateDependentNoise(Gaussian):
    """gSDE (Raffin et al. 2021): mean + features · W, for a random W that is held a while."""

    features: Tensor  # [batch, F]
    weight_std: Tensor  # [F, actions]

    def sample(self, noise: Tensor) -> Tensor:
        weights = noise.view(-1, *self.weight_std.shape) * self.weight_std
        return self.mean + (self.features[:, :, None] * weights).sum(1)


@dataclass
class Policy:
    """The distribution of whole actions: the discrete columns, then the continuous."""

    parts: list[Categoricals | Gaussian]

    def sample(self, noise: list[Tensor]) -> Tensor:
        return join([part.sample(draw) for part, draw in zip(self.parts, noise, strict=True)])

    def log_prob(self, actions: Tensor) -> Tensor:
        columns = actions.split([part.width for part in self.parts], dim=1)  # type: ignore[no-untyped-call]
        pairs = zip(self.parts, columns, strict=True)
        return _total([part.log_prob(action) for part, action in pairs])

    def entropy(self) -> Tensor:
        return _total([part.entropy() for part in self.parts])

    def kl_from(self, target: "Policy") -> Tensor:
        """KL(target ‖ self), with no gradient to the target."""
        pairs = zip(self.parts, target.parts, strict=True)
        return _total([part.kl_from(other) for part, other in pairs])  # type: ignore[arg-type]


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
