"""What a callback is."""

from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType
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


def is_callback(given: Any) -> bool:
    """Whether it is a `Callback`, or a class of them with any keyword arguments."""
    return issubclass(_class_of(given), Callback)


def reaches_into_envs(given: Any) -> bool:
    """Whether its methods mention `envs`, so that `auto` can choose a back end that has them."""
    methods = [each for kind in _class_of(given).__mro__ for each in vars(kind).values()]
    return any("envs" in _names(each.__code__) for each in methods if hasattr(each, "__code__"))


def _class_of(given: Any) -> type:
    target = given.func if isinstance(given, partial) else given
    return target if isinstance(target, type) else type(target)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
