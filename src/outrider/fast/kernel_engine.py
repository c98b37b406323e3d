"""The engine that acts and learns in compiled kernels, and leaves the rest to torch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from outrider.config.schema import Config
from outrider.explore.bonuses.base import BonusLoss
from outrider.fast.kernels.acting import KernelCritic
from outrider.fast.kernels.epochs import LOGGED_TERMS, KernelEpoch
from outrider.fast.kernels.fused import FusingActor
from outrider.fast.kernels.novelty import KERNEL_BONUSES, KernelRND, RNDEpoch
from outrider.fast.kernels.team import Team
from outrider.fast.torch_engine import FastTorchEngine
from outrider.learn.advantages import Critic
from outrider.learn.phase import Epoch, Phase
from outrider.nets.actor_critic import ActorCritic
from outrider.nets.convolutions import is_picture
from outrider.nets.moments import Moments
from outrider.nets.normalizer import RobustNormalizer
from outrider.rollout.actors import NetworkActor
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces
from outrider.system.machine import usable_cpus
from outrider.types import Array


class KernelEngine(FastTorchEngine):
    """Serves the runs in which `choice.obstacle_to_kernels` finds no obstacle."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.team = Team(min(resolved(config.run.threads), usable_cpus()))
        self.variants[RobustNormalizer] = NumpyNormalizer
        if all(is_picture(frame) for frame in spaces.frames if frame.kind == "image"):
            self.variants |= KERNEL_BONUSES

    def actor(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool = False
    ) -> NetworkActor:
        if greedy:
            return super().actor(network, rng, greedy)
        return FusingActor(network, rng, self.spaces, self.team)

    def critic(self, network: ActorCritic) -> Critic:
        return KernelCritic(network, self.spaces, self.team)

    def epoch(self, phase: Phase[Any]) -> Epoch:
        if type(phase.loss) in LOGGED_TERMS:
            return KernelEpoch(phase, self.spaces, self.team)
        if isinstance(phase.loss, BonusLoss) and isinstance(phase.loss.bonus, KernelRND):
            return RNDEpoch(phase, phase.loss.bonus)
        return super().epoch(phase)

    def run_all(self, jobs: Sequence[Callable[[], None]]) -> None:
        self.team.run_all(jobs)


class NumpyNormalizer(RobustNormalizer):
    """For a few short vectors, calling torch costs more than the sums."""

    def _winsorize(self, samples: Tensor, counts: Tensor) -> Tensor:
        reach = (self.clip * self.moments.std * self._has_varied()).astype(np.float32)
        distances = np.abs(_columns(samples, np.float32) - self.mean.numpy().reshape(-1, 1))
        is_far = (distances.max(axis=1) > reach.ravel()).any()
        return super()._winsorize(samples, counts) if is_far else samples

    def _measure(self, samples: Tensor, counts: Tensor) -> Moments:
        values, weights = _columns(samples, np.float64), counts.numpy().astype(float)
        size = float(weights.sum())
        # `@` would wake the threads of NumPy's BLAS, which then spin on the kernels' cores.
        mean = np.einsum("ij,j", values, weights) / size
        variance = np.einsum("ij,j", (values - mean[:, None]) ** 2, weights) / size
        return Moments(size, mean.reshape(samples.shape[1:]), variance.reshape(samples.shape[1:]))


def _columns(samples: Tensor, dtype: type) -> Array:
    """Return a row for each input, since NumPy is slow along short rows."""
    return samples.numpy().reshape(len(samples), -1).T.astype(dtype, order="C")
