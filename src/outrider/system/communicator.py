"""How the workers of a run agree. `parallel` has the communicators of more than one."""

from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from torch import Tensor

T = TypeVar("T")


class Communicator:
    """A single process. Synchronous ranks override the first two, asynchronous ones the rest."""

    size = 1  # how many workers are in step

    def all_gather(self, value: T) -> list[T]:
        """Return the value of every synchronous worker, in order of rank."""
        return [value]

    def all_reduce_mean(self, values: Tensor) -> Tensor:
        """Return the mean over the synchronous workers. It may overwrite `values`."""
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
