"""Gymnasium environments spread over subprocesses, for simulators that are slow in Python."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from outrider.core.child import Child, end_all
from outrider.core.seeds import Seeds
from outrider.core.types import Array, Arrays, State
from outrider.envs.contract import Report, Step, concatenate
from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.task import Task


class SubprocessBackend:
    """Gives exactly what one GymnasiumBackend would, whatever the number of processes."""

    def __init__(self, task: Task, num_envs: int, seeds: Seeds, processes: int) -> None:
        parts = np.array_split(np.arange(num_envs), min(processes, num_envs))
        self.slices = [slice(part[0], part[-1] + 1) for part in parts]
        names = [f"the subprocess of environments {part[0]} to {part[-1]}" for part in parts]
        self.children = [Child(name, task.settings.timeout, "env.timeout") for name in names]
        try:
            self._ask(GymnasiumBackend, [(task, part.tolist(), seeds) for part in parts])
        except BaseException:
            self.close()
            raise

    def reset(self) -> Arrays:
        return concatenate(self._ask("reset"))

    def step(self, actions: Array) -> Step:
        steps: list[Step] = self._ask("step", [(actions[rows],) for rows in self.slices])
        return Step(
            concatenate([step.observations for step in steps]),
            np.concatenate([step.rewards for step in steps]),
            np.concatenate([step.terminated for step in steps]),
            np.concatenate([step.ended for step in steps]),
            concatenate([step.finals for step in steps]),
            [info for step in steps for info in step.infos],
            concatenate([step.signals for step in steps]),
        )

    def state_dict(self) -> State:
        states = self._ask("state_dict")
        return {key: [item for state in states for item in state[key]] for key in states[0]}

    def replay(self, state: State, report: Report) -> Arrays | None:
        def progress(rows: slice, done: int, _: int) -> None:
            report(rows.start + done, self.slices[-1].stop)

        pairs = list(zip(self.children, self.slices, strict=True))
        for child, rows in pairs:
            child.send("replay", {key: items[rows] for key, items in state.items()}, reports=True)
        reached = [child.receive(partial(progress, rows)) for child, rows in pairs]
        return None if None in reached else concatenate(reached)

    def close(self) -> None:
        end_all(self.children)

    def _ask(self, method: str | type, arguments: Sequence[tuple[Any, ...]] = ()) -> list[Any]:
        for i, child in enumerate(self.children):
            child.send(method, *(arguments[i] if arguments else ()))
        return [child.receive() for child in self.children]
