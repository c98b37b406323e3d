"""What a callback is."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from outrider.callbacks.training import Training
from outrider.types import Metrics, State

Watcher: TypeAlias = Callable[[Metrics], Any]  # only looks on, so it is no part of the run


class Callback:
    """Code that acts between updates. Subclass it, and pass it or its class as `callback`.

    It runs in the run's own process, however many workers there are. The global random generators
    are seeded for each call, from the run's seed and step.
    """

    def on_start(self, training: Training) -> None:
        """Before the first reset, and at each resume, when what it did before is not repeated."""

    def on_update(self, training: Training) -> None:
        """After each update and any evaluation, before they are logged and saved."""

    def on_end(self, training: Training) -> None:
        """After the last save, unless the run failed."""

    def state_dict(self) -> State:
        """What to save with the run: numbers, text, arrays and tensors, in dicts and lists."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """At a resume. By default each entry becomes the attribute of its name."""
        vars(self).update(state)


def is_callback(given: object) -> bool:
    """Return whether this is a `Callback`, a subclass of it, or a `partial` of such a class."""
    target = given.func if isinstance(given, partial) else given
    return issubclass(target if isinstance(target, type) else type(target), Callback)
