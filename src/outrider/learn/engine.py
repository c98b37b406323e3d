"""The engine: what does a run's arithmetic. `experiment.build` chooses one and passes it in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from outrider.learn.advantages import Critic, TorchCritic
from outrider.learn.optimizer import in_turn
from outrider.learn.phase import Epoch, Phase, TorchEpoch
from outrider.nets.actor_critic import ActorCritic
from outrider.rollout.actors import NetworkActor

T = TypeVar("T")


class Engine(Protocol):
    """All engines work on the same torch weights, and agree up to rounding."""

    slice_size: int  # the most steps that go through a torch network at once

    def variant(self, plain: type[T]) -> type[T]:
        """Return the class to construct for `plain`: itself, or a faster subclass.

        The subclass has the same arguments, `state_dict` and initial weights.
        """

    def actor(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool = False
    ) -> NetworkActor:
        """Return what samples actions from the network's policy."""

    def critic(self, network: ActorCritic) -> Critic:
        """Return what computes the network's values."""

    def epoch(self, phase: Phase[Any]) -> Epoch:
        """Return what runs an epoch of the phase."""

    def run_all(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run functions that share nothing, in any order or side by side."""


@dataclass
class TorchEngine:
    """Plain torch, on any device. The tests compare every other engine with this one."""

    slice_size: int

    def variant(self, plain: type[T]) -> type[T]:
        return plain

    def actor(
        self, network: ActorCritic, rng: np.random.Generator, greedy: bool = False
    ) -> NetworkActor:
        return NetworkActor(network, rng, greedy)

    def critic(self, network: ActorCritic) -> Critic:
        return TorchCritic(network, self.slice_size)

    def epoch(self, phase: Phase[Any]) -> Epoch:
        return TorchEpoch(phase)

    def run_all(self, jobs: Sequence[Callable[[], None]]) -> None:
        in_turn(jobs)
