"""What a callback is handed."""

from collections.abc import Callable
from typing import Any, Protocol

from outrider.agent import Agent
from outrider.envs.changes import Order
from outrider.errors import UsageError
from outrider.types import Metrics


class Controls(Protocol):
    def ask(self, order: Order) -> list[Any]: ...
    def hold(self, settings: dict[str, Any]) -> None: ...
    def log(self, key: str, value: float) -> None: ...
    def stop(self) -> None: ...
    def agent(self) -> Agent: ...


class Environments:
    """All that training plays in, in subprocesses and on every worker too.

    A name is looked up through each one's wrappers. Evaluation has its own, which stay as made.
    """

    def __init__(self, ask: Callable[[Order], list[Any]]) -> None:
        self._ask = ask

    def get_attr(self, name: str) -> list[Any]:
        """Each environment's attribute `name`."""
        return self._ask(Order("get", name))

    def set_attr(self, name: str, value: Any) -> None:
        """Give each its own copy of `value`, at once. The attribute `name` must exist."""
        self._ask(Order("set", name, (value,)))

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """What each one's method `name` gives for these arguments. A resume calls it again."""
        return self._ask(Order("call", name, args, kwargs))


class Training:
    """A run between two updates.

    Attributes:
        step: The steps taken so far, by all workers.
        total_steps: The run's budget.
        metrics: This update's row of metrics.jsonl. It is empty in `on_start`.
        envs: The environments, with `get_attr`, `set_attr` and `call`.
    """

    def __init__(self, controls: Controls, step: int, total_steps: int, metrics: Metrics) -> None:
        self._controls, self.envs = controls, Environments(controls.ask)
        self.step, self.total_steps, self.metrics = step, total_steps, dict(metrics)

    @property
    def agent(self) -> Agent:
        """The policy as it is now. Its `module` is the very one that is being trained."""
        return self._controls.agent()

    def log(self, name: str, value: Any) -> None:
        """Add the number `value` to this update's row, as custom/`name`."""
        try:
            number = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(f"log takes one number, but {name} is {value!r:.80}.") from None
        self._controls.log(f"custom/{name}", number)

    def set(self, **settings: float) -> None:
        """Hold these `settings` from the next update on, in the place of their schedules.

        They are `learning_rate`, `ent_coef`, PPO's `clip`, and where a run has them
        `value_learning_rate` and `bonus_learning_rate`. Those two follow `learning_rate` in
        proportion until they are set themselves.
        """
        self._controls.hold(settings)

    def stop(self) -> None:
        """Save the run and stop it, once the callbacks of this update have run."""
        self._controls.stop()
