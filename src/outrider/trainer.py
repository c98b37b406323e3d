"""The one loop. Every algorithm, bonus and network goes through `Trainer.update`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypedDict, cast

import numpy as np
import torch
from torch import Tensor, nn

from outrider.envs.calls import EnvCall
from outrider.envs.contract import why_not_replayed
from outrider.envs.episodes import Episode
from outrider.errors import fitting_checkpoint
from outrider.explore.bonuses.base import Bonus
from outrider.explore.imitation.phase import Imitation
from outrider.learn.advantages import AdvantageEstimator, Experience
from outrider.learn.optimizer import Optimizer
from outrider.learn.phase import Phase
from outrider.learn.returns import explained_variance
from outrider.learn.schedules import Schedule
from outrider.learn.streams import Stream
from outrider.nets.actor_critic import ActorCritic
from outrider.rollout.collector import Collector
from outrider.rollout.storage import Rollout
from outrider.state import Stateful
from outrider.system.communicator import Communicator, Synchronized
from outrider.system.generators import globals_state, load_globals
from outrider.types import Metrics, Progress, State

IMAGES_AT_ONCE, VECTORS_AT_ONCE = 1024, 16384  # that the normalisers measure


class Outcome(NamedTuple):
    """What one update did."""

    steps: int
    metrics: Metrics
    episodes: list[Episode]


class TrainerState(TypedDict, total=False):
    """A trainer in a checkpoint. A published agent has only the first three parts."""

    network: State
    add_ons: State
    streams: dict[str, State]
    optimizers: dict[str, State]
    estimator: State
    collector: State
    rng: State
    imitation: State
    scout: State
    held: Metrics  # the schedules that have left their shape, if any have
    torch_rng: Tensor  # only a user's own classes draw from this and the next
    global_rngs: State
    ranks: list["TrainerState"]  # what differs in each synchronous rank after the first


class Learner(Protocol):
    """What a run drives: a trainer, or one with other workers behind it."""

    @property
    def replayed_steps(self) -> int:
        """The steps that only restored a simulator's state, and count in no budget."""
        return 0

    def begin(self) -> None: ...
    def update(self, step: int, total_steps: int) -> Outcome: ...
    def call(self, request: EnvCall) -> list[Any]: ...
    def hold(self, values: Metrics) -> None: ...
    def capture(self) -> TrainerState: ...
    def restore(self, state: TrainerState, report: Progress) -> str | None: ...


@dataclass
class Trainer(Stateful, Synchronized, Learner):
    saved = ("network", "add_ons", "optimizers", "streams", "estimator", "collector", "rng")

    network: ActorCritic
    add_ons: nn.ModuleDict  # any bonus and extra loss
    collector: Collector
    streams: dict[str, Stream]
    estimator: AdvantageEstimator
    schedules: dict[str, Schedule]
    optimizers: dict[str, Optimizer]
    phases: Sequence[Phase[Any]]
    rng: np.random.Generator  # of the phases' minibatches
    imitation: Imitation | None = None  # one of the phases
    stagger: int = 0  # the most steps by which one environment starts ahead of another
    first_step: int = 0  # the run's step at which learning begins

    @property
    def bonuses(self) -> list[Bonus]:
        return [each for each in self.add_ons.values() if isinstance(each, Bonus)]

    def update(self, step: int, total_steps: int) -> Outcome:
        """Collect, score, estimate, learn. The run has taken `step` of its `total_steps`."""
        clock, progress = self.collector.clock, self.progress(step, total_steps)
        metrics = {f"train/{name}": s.advance(progress) for name, s in self.schedules.items()}
        rollout = self.collector.collect(step, self.comm.size)

        rewards = []
        for stream in self.streams.values():
            stream.progress = progress
            scaled, statistics = stream.score(rollout)
            rewards.append(scaled)
            metrics |= statistics
        clock.lap("bonus")

        experience = self.estimator.estimate(rollout, np.stack(rewards, axis=-1))

        for phase in self.phases:
            metrics |= phase.run(experience)
        self.observe(rollout)  # only now, so that acting and learning saw the same statistics
        clock.lap("update")

        metrics |= self._diagnostics(experience)
        return Outcome(rollout.size, metrics, rollout.episodes)

    def progress(self, step: int, total_steps: int) -> float:
        """Return the share of learning that is done, which schedules follow."""
        return (step - self.first_step) / (total_steps - self.first_step)

    def observe(self, rollout: Rollout) -> None:
        """Update the network's normalisers and vocabulary from a rollout."""
        chunk = IMAGES_AT_ONCE if self.collector.envs.spaces.has("image") else VECTORS_AT_ONCE
        self.network.statistics.update(rollout.seen(chunk, terminal=False))

    def join(self, comm: Communicator) -> None:
        """From now on, gradients and statistics are those of all workers."""
        parts = [self, *self.network.modules(), *self.add_ons.modules(), *self.streams.values()]
        parts += [self.estimator, *self.phases, *(phase.minibatches for phase in self.phases)]
        for part in parts:
            if isinstance(part, Synchronized):
                part.comm = comm

    def begin(self) -> None:
        self.collector.reset()
        self.collector.stagger(self.stagger)

    def call(self, request: EnvCall) -> list[Any]:
        return self.collector.envs.call(request)

    @property
    def held(self) -> Metrics:
        return {name: each.held for name, each in self.schedules.items() if each.held is not None}

    def hold(self, values: Metrics) -> None:
        """Keep these schedules at these values, from the next update on."""
        for name, value in values.items():
            self.schedules[name].held = value

    def state_dict(self) -> State:
        state = super().state_dict()
        if self.imitation:
            state["imitation"] = {"kept": self.imitation.buffer.state_dict()}
        return state | {"held": self.held} if self.held else state

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if self.imitation:
            self.imitation.buffer.load_state_dict(state["imitation"]["kept"])
        self.hold(state.get("held", {}))

    def capture(self) -> TrainerState:
        generators = {"torch_rng": torch.get_rng_state(), "global_rngs": globals_state()}
        return cast(TrainerState, self.state_dict() | generators)

    def restore(self, state: TrainerState, report: Progress) -> str | None:
        """Go back to a checkpoint. If episodes had to restart, return the reason."""
        with fitting_checkpoint():
            self.load_state_dict({**state})
        arrived = self.collector.replay(state["collector"], report)
        torch.set_rng_state(state["torch_rng"])
        load_globals(state["global_rngs"])
        return None if arrived else why_not_replayed(state["collector"]["envs"]["backend"])

    def adopt(self, state: TrainerState) -> None:
        """Take what another trainer has learned, and begin episodes of this one's own."""
        self.collector.envs.take_changes(state["collector"]["envs"])
        self.begin()
        own = self.capture()
        with fitting_checkpoint():
            self.load_state_dict({**state, "collector": own["collector"], "rng": own["rng"]})

    def _diagnostics(self, experience: Experience) -> Metrics:
        metrics = {f"bonus/{k}": v for bonus in self.bonuses for k, v in bonus.metrics().items()}
        for i, name in enumerate(self.streams):
            section = name if i else "train"
            values, returns = experience.values[..., i], experience.returns[..., i]
            metrics[f"{section}/explained_variance"] = explained_variance(values, returns)
            metrics[f"{section}/value_mean"] = float(values.mean())
        if horizons := self.estimator.horizons:
            metrics["train/gamma"] = horizons.gamma
        return metrics
