"""From features to a policy, and to a value for each reward stream."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from outrider.nets.distributions import Categoricals, Gaussian, Policy, StateDependentNoise
from outrider.nets.layers import Linear
from outrider.nets.moments import Moments, RunningMoments, WithMoments
from outrider.settings.learning import PolicySettings
from outrider.spaces.actions import Actions
from outrider.types import Array

ILLEGAL = -1e9  # a logit with probability 0 whose products with that 0 stay finite
LOG_STD_RANGE = (-7.0, 4.0)
SQUASHED = 3.0  # where tanh is all but flat


class PolicyHead(nn.Module):
    def __init__(self, features: int, actions: Actions, settings: PolicySettings) -> None:
        super().__init__()
        # Checkpoints know the discrete head as `choices`, and the continuous one as `numbers`.
        self.choices = CategoricalHead(features, actions.sizes) if actions.sizes else None
        num_continuous = actions.num_continuous
        self.numbers = GaussianHead(features, actions, settings) if num_continuous else None
        self.squash_from = len(actions.sizes) if num_continuous and settings.squash else None
        # gSDE allows no discrete actions, so holding its noise never holds theirs.
        self.resample_every = settings.resample_every if settings.deviation == "gsde" else 1

    def forward(self, features: Tensor, mask: Tensor | None) -> Policy:
        parts: list[Categoricals | Gaussian] = []
        if self.choices is not None:
            parts.append(self.choices(features, mask))
        if self.numbers is not None:
            parts.append(self.numbers(features))
        return Policy(parts)

    def draw_noise(self, rng: np.random.Generator, count: int) -> list[Array]:
        """Draw the noise for `Policy.sample`, on the host so that every device gets the same."""
        noise = []
        if self.choices is not None:
            # This is `rng.gumbel`, whose logarithms are several times slower.
            uniform = 1 - rng.random((count, self.choices.columns.numel()))
            noise.append(-np.log(-np.log(uniform)).astype(np.float32))
        if self.numbers is not None:
            noise.append(rng.standard_normal((count, self.numbers.noise_size), np.float32))
        return noise

    def command(self, sample: Tensor) -> Tensor:
        """Return the action for the environment. Log-probabilities are of the unsquashed sample."""
        if self.squash_from is None:
            return sample
        return torch.cat([sample[:, : self.squash_from], sample[:, self.squash_from :].tanh()], 1)


class CategoricalHead(nn.Module):
    columns: Tensor  # [discrete actions, options]: where each option's logit is
    padding: Tensor

    def __init__(self, features: int, sizes: list[int]) -> None:
        super().__init__()
        self.logits = Linear(features, sum(sizes), 0.01)
        self.is_ragged = len(set(sizes)) > 1
        counts, options = torch.tensor(sizes)[:, None], torch.arange(max(sizes))
        columns = counts.cumsum(0) - counts + torch.minimum(options, counts - 1)
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("padding", options >= counts, persistent=False)

    def forward(self, features: Tensor, mask: Tensor | None) -> Categoricals:
        logits = self.logits(features)
        if mask is not None:
            logits = torch.where(mask, logits, ILLEGAL)
        if self.is_ragged:
            logits = logits[:, self.columns].masked_fill(self.padding, 2 * ILLEGAL)
        return Categoricals(logits.view(-1, *self.columns.shape).log_softmax(-1))


class GaussianHead(nn.Module):
    low: Tensor  # the bounds, in the policy's units
    high: Tensor

    def __init__(self, features: int, actions: Actions, settings: PolicySettings) -> None:
        super().__init__()
        num_continuous, limits = actions.num_continuous, torch.tensor(actions.limits).float()
        low, high = limits * (SQUASHED if settings.squash else 1)
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("high", high, persistent=False)
        self.mean = Linear(features, num_continuous, 0.01)
        self.is_gsde = settings.deviation == "gsde"
        shape = (features, num_continuous) if self.is_gsde else (num_continuous,)
        self.noise_size = math.prod(shape)
        self.log_std = nn.Parameter(torch.full(shape, math.log(settings.initial_std or 1)))
        vars(self.log_std)["is_vector"] = True  # to an optimiser, also in the shape of gSDE's
        by_state = settings.deviation == "state"
        self.shift = Linear(features, num_continuous, 0.01) if by_state else None

    def forward(self, features: Tensor) -> Gaussian:
        mean = self.mean(features)
        log_std = self.log_std if self.shift is None else self.log_std + self.shift(features)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        if not self.is_gsde:
            return Gaussian(mean, log_std)
        features, weight_std = features.detach(), log_std.exp() / math.sqrt(features.shape[1])
        variance = features.square() @ weight_std.square() + math.exp(2 * LOG_STD_RANGE[0])
        return StateDependentNoise(mean, 0.5 * variance.log(), features, weight_std)


class ValueHead(WithMoments):
    """Values in each stream's own units: V = σ·f(x) + μ. With PopArt, μ and σ follow returns."""

    mean: Tensor
    std: Tensor

    def __init__(self, features: int, streams: int, gain: float = 1.0) -> None:
        super().__init__()
        self.linear = Linear(features, streams, gain)
        self.moments = RunningMoments((streams,), decay=0.95)
        self.register_buffer("mean", torch.zeros(streams))
        self.register_buffer("std", torch.ones(streams))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.linear(features), self.std)

    @torch.no_grad()
    def standardize_to(self, returns: Array, max_gain: float | None = None) -> None:
        """PopArt (van Hasselt et al. 2016): follow `returns` [B, streams], and change no value.

        The weights grow as σ falls, but their norm not past `max_gain`. Without reward, returns are
        the critic's own noise: σ would fall for ever, and its gradient crowd out the policy's.
        """
        with self.comm.exclusive(self):
            self.moments.update(Moments.of(returns), self.comm)
            floor = 1e-4 + 1e-2 * np.abs(self.moments.mean)
            if max_gain:
                gains = self.std * self.linear.weight.norm(dim=0)
                floor = np.maximum(floor, gains.cpu().numpy() / max_gain)
            mean, std = (
                torch.from_numpy(array).float().to(self.mean.device)
                for array in (self.moments.mean, np.maximum(self.moments.std, floor))
            )
            self.linear.weight.mul_(self.std / std)
            self.linear.bias.mul_(self.std).add_(self.mean - mean).div_(std)
            self.mean.copy_(mean)
            self.std.copy_(std)
