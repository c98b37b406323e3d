"""What an algorithm is: its settings, and the phases that it makes of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from outrider.settings.learning import NetworkSettings, UpdateSettings
from outrider.settings.values import resolved

if TYPE_CHECKING:
    from outrider.learn.builder import PhaseBuilder
    from outrider.learn.phase import Phase
    from outrider.spaces.spaces import Spaces


class Algorithm(UpdateSettings):
    @abstractmethod
    def phases(self, build: PhaseBuilder) -> list[Phase[Any]]:
        """Return the phases of one update, in order."""

    def choose(self, network: NetworkSettings, spaces: Spaces) -> dict[str, Any]:
        """Return a value for each of its own `auto` settings."""
        return {}

    def conflicts(self, spaces: Spaces) -> Iterator[str]:
        """Yield each reason why these settings cannot work on a task, with its remedy."""
        return iter(())

    def shares_trunk(self) -> bool:
        """Return whether actor and critic have one encoder and memory."""
        return False

    def augments(self) -> bool:
        """Return whether the loss shifts images, so that no two observations are alike."""
        return False

    def follows_kl(self) -> bool:
        """Return whether each update's KL chooses the next one's learning rate."""
        return False

    def runs_users_code(self) -> bool:
        """Return whether the loss calls Python that no fast path can follow."""
        return self.extra_loss is not None

    def bonus_batches(self) -> tuple[int, int]:
        """Return the epochs and the minibatch size of a bonus's own networks."""
        return self.epochs, resolved(self.minibatch_size)
