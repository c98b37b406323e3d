"""How the workers of a run agree. `parallel` has the teams of more than one."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


class Team:
    """A worker alone. Synchronous ranks `gather` and `average`; asynchronous ones take turns."""

    def gather(self, value: T) -> list[T]:
        """The value of every worker that is in step with this one, in order of rank."""
        return [value]

    def average(self, values: "Tensor") -> "Tensor":
        """The mean over those workers. `values` is used up."""
        return values

    def fetch(self, owner: object) -> None:
        """Bring in what other workers have done to an optimiser's weights or to a statistic."""

    def turn(self, owner: object) -> AbstractContextManager[None]:
        """Fetch `owner`, change it while no other worker can, and publish the result."""
        return nullcontext()


ALONE = Team()


class Member:
    """A part of a trainer that must agree with its counterparts. `Trainer.join` sets the team."""

    team: Team = ALONE
