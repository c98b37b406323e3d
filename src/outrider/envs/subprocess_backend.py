"""Gymnasium environments spread over subprocesses, for simulators that are slow in Python."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from outrider.envs.calls import EnvCall
from outrider.envs.contract import Step, concatenate, join_steps
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.system.child import Child, end_all
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays, Progress, State


class SubprocessBackend:
    """Splits a back end of some `kind` over processes, without changing its results."""

    def __init__(self, kind: type, task: Task, count: int, seeds: Seeds, processes: int) -> None:
        self.seeds, self.envs = seeds, list[Any]()
        parts = np.array_split(np.arange(count), min(processes, count))
        self.slices = [slice(part[0], part[-1] + 1) for part in parts]
        names = [f"the subprocess of environments {part[0]} to {part[-1]}" for part in parts]
        self.children = [Child(name, task.settings.timeout, "env.timeout") for name in names]
        try:
            self._call_all(kind, [(task, part.tolist(), seeds, False) for part in parts])
        except BaseException:
            self.close()
            raise

    def reset(self) -> Arrays:
        return concatenate(self._call_all("reset"))

    def step(self, actions: Array, ids: Array | None = None) -> Step:
        ids, busy = np.arange(len(actions)) if ids is None else ids, []
        for child, rows in zip(self.children, self.slices, strict=True):
            first, last = ids.searchsorted((rows.start, rows.stop))
            if first < last:
                is_all = last - first == rows.stop - rows.start
                own = None if is_all else ids[first:last] - rows.start
                child.send("step", actions[rows], own)
                busy.append(child)
        return join_steps([child.receive() for child in busy])

    def restart(self, seeds: Seeds, limit: int | None = None) -> None:
        self.seeds = seeds
        self._call_all("restart", [(seeds, limit)] * len(self.children))

    def call(self, request: EnvCall) -> list[Any]:
        for child in self.children:
            child.send("call", request)
        answers, errors = [], []
        for child in self.children:  # read every answer, so that the run can still be saved
            try:
                answers += child.receive()
            except (UsageError, RunError) as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return answers

    def state_dict(self) -> State:
        states = self._call_all("state_dict")
        return {key: [item for state in states for item in state[key]] for key in states[0]}

    def replay(self, state: State, report: Progress) -> Arrays | None:
        def progress(rows: slice, done: int, _: int) -> None:
            report(rows.start + done, self.slices[-1].stop)

        pairs = list(zip(self.children, self.slices, strict=True))
        for child, rows in pairs:
            child.send("replay", {key: items[rows] for key, items in state.items()}, reports=True)
        reached = [child.receive(partial(progress, rows)) for child, rows in pairs]
        return None if None in reached else concatenate(reached)

    def close(self) -> None:
        end_all(self.children)

    def _call_all(self, method: str | type, arguments: Sequence[tuple[Any, ...]] = ()) -> list[Any]:
        for i, child in enumerate(self.children):
            child.send(method, *(arguments[i] if arguments else ()))
        return [child.receive() for child in self.children]
