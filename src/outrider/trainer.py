"""The one loop. Every algorithm, bonus and network goes through `Trainer.update`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import nn

from outrider.core.episodes import Episode
from outrider.core.returns import explained_variance
from outrider.core.state import Stateful
from outrider.core.team import Member, Team
from outrider.core.types import Metrics, State
from outrider.envs.contract import Report
from outrider.learn.adam import Adam
from outrider.learn.advantages import Estimator, Experience
from outrider.learn.phase import Phase
from outrider.learn.schedules import Schedule
from outrider.nets.actor_critic import ActorCritic
from outrider.rewards.bonus import Bonus
from outrider.rewards.stream import Stream
from outrider.rollout.collector import Collector
from outrider.rollout.record import Rollout
from outrider.runs.checkpoint import fitting_checkpoint

OBSERVED_AT_ONCE = 1024

Outcome: TypeAlias = tuple[Metrics, list[Episode]]


class Learner(Protocol):
    """What a run drives: a trainer, or one with other workers behind it."""

    def begin(self) -> None: ...
    def restore(self, state: State, report: Report) -> str | None: ...
    def update(self, progress: float) -> Outcome: ...
    def state_dict(self) -> State: ...


@dataclass
class Trainer(Stateful):
    saved = ("network", "add_ons", "optimizers", "streams", "estimator", "collector", "rng")

    network: ActorCritic
    add_ons: nn.ModuleDict  # any bonus and extra loss
    collector: Collector
    streams: dict[str, Stream]
    estimator: Estimator
    schedules: dict[str, Schedule]
    optimizers: dict[str, Adam]
    phases: Sequence[Phase[Any]]
    rng: np.random.Generator  # of the phases' minibatches

    @property
    def steps(self) -> int:
        return self.collector.envs.steps

    @property
    def bonuses(self) -> list[Bonus]:
        return [each for each in self.add_ons.values() if isinstance(each, Bonus)]

    def update(self, progress: float) -> Outcome:
        """Collect, score, estimate, learn. `progress` runs from 0 to 1 over the run."""
        clock = self.collector.clock
        metrics = {f"train/{name}": each.advance(progress) for name, each in self.schedules.items()}

        rollout = self.collector.collect()

        rewards = []
        for stream in self.streams.values():
            scaled, statistics = stream.score(rollout)
            rewards.append(scaled)
            metrics |= statistics
        clock.lap("bonus")

        experience = self.estimator.estimate(rollout, np.stack(rewards, axis=-1))

        for phase in self.phases:
            metrics |= phase.run(experience)
        self.observe(rollout)  # only now, so that acting and learning saw the same statistics
        clock.lap("update")

        return metrics | self._diagnostics(experience), rollout.episodes

    def observe(self, rollout: Rollout) -> None:
        """Let the network's normalisers and vocabulary take a rollout in."""
        self.network.statistics.update(rollout.seen(OBSERVED_AT_ONCE))

    def join(self, team: Team) -> None:
        """From now on, gradients and statistics are those of the whole team."""
        parts = [*self.network.modules(), *self.add_ons.modules(), *self.streams.values()]
        parts += [self.estimator, *self.phases, *(phase.minibatches for phase in self.phases)]
        for part in parts:
            if isinstance(part, Member):
                part.team = team

    def begin(self) -> None:
        self.collector.reset()

    def restore(self, state: State, report: Report) -> str | None:
        """Go back to a saved moment. If episodes had to restart, gives the reason."""
        with fitting_checkpoint():
            self.load_state_dict(state)
        arrived = self.collector.replay(state["collector"], report)
        torch.set_rng_state(state["torch_rng"])
        if arrived:
            return None
        return "the environment does not replay: the same seeds and actions led elsewhere"

    def adopt(self, state: State) -> None:
        """Take what another trainer has learned, and begin episodes of this one's own."""
        self.begin()
        own = self.state_dict()
        with fitting_checkpoint():
            self.load_state_dict({**state, "collector": own["collector"], "rng": own["rng"]})
        self.collector.envs.steps = state["collector"]["envs"]["steps"]

    def state_dict(self) -> State:
        # Only a user's own classes draw from torch's generator.
        return {**super().state_dict(), "torch_rng": torch.get_rng_state()}

    def _diagnostics(self, experience: Experience) -> Metrics:
        metrics = {f"bonus/{k}": v for bonus in self.bonuses for k, v in bonus.metrics().items()}
        for i, name in enumerate(self.streams):
            section = name if i else "train"
            values, returns = experience.values[..., i], experience.returns[..., i]
            metrics[f"{section}/explained_variance"] = explained_variance(values, returns)
            metrics[f"{section}/value_mean"] = float(values.mean())
        return metrics
