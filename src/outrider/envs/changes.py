"""Reading and changing environments from outside, and the record that lets a resume repeat it."""

import json
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from outrider.errors import UsageError, suggest
from outrider.settings import keywords
from outrider.types import Array, State

NO_ATTRIBUTES = "EnvPool's environments have no attributes. Start a run with --backend gymnasium."
BEFORE_RESET = -1


class Order(NamedTuple):
    """For every environment of a back end. The value of a `set` is its one argument."""

    kind: Literal["get", "set", "call"]
    name: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] | None = None

    def text(self) -> str | None:
        """As it is saved, or None if it holds more than plain data."""
        try:
            return keywords.as_text([*self])
        except ValueError:
            return None

    def carry_out(self, env: Any) -> Any:
        """On a Gymnasium environment: in the outermost layer that has the name."""
        if not env.has_wrapper_attr(self.name):
            hint = suggest(self.name, dir(env.unwrapped), cutoff=0.7)
            raise UsageError(
                f"the environment has no attribute {self.name!r}.{hint or ' Set it in __init__.'}"
            )
        if self.kind == "set":
            env.set_wrapper_attr(self.name, *self.arguments)
            return None
        found = env.get_wrapper_attr(self.name)
        return found if self.kind == "get" else found(*self.arguments, **self.keywords or {})


Schedule = dict[int, list[Order]]  # by the length that an episode had, or BEFORE_RESET


class _Change(NamedTuple):
    number: int
    time: int  # the steps that each environment had taken, or BEFORE_RESET
    name: str | None  # of the attribute, if it is a `set`
    line: bytes

    @property
    def order(self) -> Order:
        return Order(*keywords.read(self.line.split(b" ", 2)[2].decode()))


class Changes:
    """Each `set` and `call` of a run. A value is forgotten once no episode in play has met it."""

    def __init__(self) -> None:
        self.applied = 0  # the number of the last one that these environments have had
        self._settled: list[_Change] = []  # older than every episode in play
        self._recent: list[_Change] = []

    def __bool__(self) -> bool:
        return bool(self._settled or self._recent)

    def note(self, order: Order, time: int, oldest_start: int) -> None:
        while self._recent and self._recent[0].time < oldest_start:
            self._settle(self._recent.pop(0))
        if order.kind != "get" and (text := order.text()):
            self.applied += 1
            self._recent.append(_change(f"{self.applied} {time} {text}".encode()))

    def catch_up(self) -> list[tuple[int, Order]]:
        """Those that these environments have not had, with their times. They count as applied."""
        missed = [each for each in self._settled + self._recent if each.number > self.applied]
        self.applied = missed[-1].number if missed else self.applied
        return [(each.time, each.order) for each in missed]

    def state_dict(self) -> State:
        lines = b"\n".join(each.line for each in self._settled + self._recent)
        return {"lines": np.frombuffer(lines, np.uint8)}

    def load_state_dict(self, state: State) -> None:
        self._settled, self._recent = [], [*map(_change, state["lines"].tobytes().splitlines())]

    def _settle(self, change: _Change) -> None:
        for i in reversed(range(len(self._settled))):
            if not (change.name and self._settled[i].name):
                break  # a call may have read the old value
            if self._settled[i].name == change.name:
                del self._settled[i]
                break
        self._settled.append(change)


def by_episode_step(changes: Iterable[tuple[int, Order]], starts: Array) -> list[Schedule]:
    """Return the schedule of each environment, whose episode began at its time in `starts`."""
    schedules: list[Schedule] = [{} for _ in starts]
    for time, order in changes:
        for schedule, start in zip(schedules, starts.tolist(), strict=True):
            schedule.setdefault(max(time - start, BEFORE_RESET), []).append(order)
    return schedules


def _change(line: bytes) -> _Change:
    number, time, text = line.split(b" ", 2)
    kind, name, *_ = json.loads(text)
    return _Change(int(number), int(time), name if kind == "set" else None, line)
