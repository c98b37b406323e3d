"""How the workers of a run agree. `parallel` has the communicators of more than one."""

from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from torch import Tensor

T = TypeVar("T")


class Communicator:
    """A single process. Synchronous ranks override the first two, asynchronous ones the rest."""

    size = 1  # how many workers are in step

    def all_gather(self, value: T) -> list[T]:
        """The value of every worker that is in step with this one, in order of rank."""
        return [value]

    def all_reduce_mean(self, values: Tensor) -> Tensor:
        """The mean over those workers. `values` is used up."""
        return values

    def pull(self, owner: object) -> None:
        """Bring in what other workers have done to an optimiser's weights or to a statistic."""

    def exclusive(self, owner: object) -> AbstractContextManager[None]:
        """Pull `owner`, change it while no other worker can, and publish the result."""
        return nullcontext()


SINGLE_PROCESS = Communicator()


class Synchronized:
    """A part of a trainer that must agree with its counterparts. `Trainer.join` sets `comm`."""

    comm: Communicator = SINGLE_PROCESS
