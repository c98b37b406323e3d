"""A callback's `get_attr`, `set_attr` and `call`, and the log from which a resume repeats them."""

import json
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from outrider.errors import UsageError, suggest
from outrider.settings import keywords
from outrider.types import Array, State

NO_ATTRIBUTES = "EnvPool's environments have no attributes. Start a run with --backend gymnasium."
BEFORE_RESET = -1


class EnvCall(NamedTuple):
    """A `get_attr`, `set_attr` or `call` for every environment. A set's value is its argument."""

    kind: Literal["get", "set", "call"]
    name: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] | None = None

    def text(self) -> str | None:
        """Return it as it is saved, or None if it holds more than plain data."""
        try:
            return keywords.as_text([*self])
        except ValueError:
            return None

    def apply(self, env: Any) -> Any:
        """Apply it to the outermost layer of a Gymnasium environment that has the name."""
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


Schedule = dict[int, list[EnvCall]]  # by the length that an episode had, or BEFORE_RESET


class _Entry(NamedTuple):
    number: int
    time: int  # the steps that each environment had taken, or BEFORE_RESET
    name: str | None  # of the attribute, if it is a `set`
    line: bytes

    @property
    def request(self) -> EnvCall:
        return EnvCall(*keywords.read(self.line.split(b" ", 2)[2].decode()))


class CallLog:
    """Each set and call of a run. An overwritten value is dropped once no replay can need it."""

    def __init__(self) -> None:
        self.applied = 0  # the number of the last one that these environments have had
        self._settled: list[_Entry] = []  # older than every episode in play
        self._recent: list[_Entry] = []

    def __bool__(self) -> bool:
        return bool(self._settled or self._recent)

    def note(self, request: EnvCall, time: int, oldest_start: int) -> None:
        while self._recent and self._recent[0].time < oldest_start:
            self._settle(self._recent.pop(0))
        if request.kind != "get" and (text := request.text()):
            self.applied += 1
            self._recent.append(_parse(f"{self.applied} {time} {text}".encode()))

    def catch_up(self) -> list[tuple[int, EnvCall]]:
        """Return the calls that these environments missed, with times, and mark them applied."""
        missed = [entry for entry in self._settled + self._recent if entry.number > self.applied]
        self.applied = missed[-1].number if missed else self.applied
        return [(entry.time, entry.request) for entry in missed]

    def state_dict(self) -> State:
        lines = b"\n".join(entry.line for entry in self._settled + self._recent)
        return {"lines": np.frombuffer(lines, np.uint8)}

    def load_state_dict(self, state: State) -> None:
        self._settled, self._recent = [], [*map(_parse, state["lines"].tobytes().splitlines())]

    def _settle(self, entry: _Entry) -> None:
        for i in reversed(range(len(self._settled))):
            if not (entry.name and self._settled[i].name):
                break  # a call may have read the old value
            if self._settled[i].name == entry.name:
                del self._settled[i]
                break
        self._settled.append(entry)


def by_episode_step(calls: Iterable[tuple[int, EnvCall]], starts: Array) -> list[Schedule]:
    """Return the schedule of each environment, whose episode began at its time in `starts`."""
    schedules: list[Schedule] = [{} for _ in starts]
    for time, request in calls:
        for schedule, start in zip(schedules, starts.tolist(), strict=True):
            schedule.setdefault(max(time - start, BEFORE_RESET), []).append(request)
    return schedules


def _parse(line: bytes) -> _Entry:
    number, time, text = line.split(b" ", 2)
    kind, name, *_ = json.loads(text)
    return _Entry(int(number), int(time), name if kind == "set" else None, line)
