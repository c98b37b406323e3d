"""A checkpoint: all that a run needs to go on, and an agent to act."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from outrider.runs import encoding
from outrider.spaces.spaces import Spaces
from outrider.trainer import TrainerState
from outrider.types import State, Values


@dataclass(frozen=True)
class Checkpoint:
    step: int
    settings: Values
    spaces: Spaces
    trainer: TrainerState
    runner: State  # what the summary is made from; a published agent has none

    @classmethod
    def read(cls, path: Path) -> Self:
        tree = encoding.read(path)
        step, settings, spaces, trainer = map(tree.pop, ("step", "config", "spaces", "trainer"))
        return cls(step, settings, Spaces.from_state(spaces), trainer, runner=tree)

    def encode(self) -> bytes:
        agent = {"step": self.step, "config": self.settings, "spaces": self.spaces.to_state()}
        return encoding.encode({**agent, "trainer": self.trainer, **self.runner})

    @property
    def reward_unit(self) -> float:
        """The task's raw reward that a value of 1 stands for."""
        return float(self.trainer["streams"]["reward"]["unit"])

    @property
    def simulators(self) -> State:
        """The back end's state."""
        return dict(self.trainer["collector"]["envs"]["backend"])

    def for_others(self, settings: Values) -> Self:
        """Return the checkpoint with these settings, and without what only a resume needs."""
        own = self.trainer
        agent = TrainerState(network=own["network"], add_ons=own["add_ons"], streams=own["streams"])
        return replace(self, settings=settings, trainer=agent, runner={})
