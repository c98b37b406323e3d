"""Gymnasium environments spread over subprocesses, for simulators that are slow in Python."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from outrider.core.errors import RunError, UsageError
from outrider.core.seeds import Seeds
from outrider.core.types import Array, Arrays, State
from outrider.envs.contract import Report, Step, concatenate
from outrider.envs.task import Task


class SubprocessBackend:
    """Gives exactly what one GymnasiumBackend would, whatever the number of processes."""

    def __init__(self, task: Task, num_envs: int, seeds: Seeds, processes: int) -> None:
        parts = np.array_split(np.arange(num_envs), min(processes, num_envs))
        self.slices = [slice(part[0], part[-1] + 1) for part in parts]
        self.workers = [_Worker(rows, task.settings.timeout) for rows in self.slices]
        try:
            self._ask("open", [(task, part.tolist(), seeds) for part in parts])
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
        parts = [({key: items[rows] for key, items in state.items()},) for rows in self.slices]
        reached = self._ask("replay", parts, report)
        return None if None in reached else concatenate(reached)

    def close(self) -> None:
        for worker in self.workers:
            worker.connection.close()  # a worker closes its environments and exits
        for worker in self.workers:
            worker.wait_or_kill()

    def _ask(
        self,
        method: str,
        arguments: Sequence[tuple[Any, ...]] = (),
        report: Report = lambda done, total: None,
    ) -> list[Any]:
        for i, worker in enumerate(self.workers):
            worker.send(method, arguments[i] if arguments else ())
        total = self.slices[-1].stop
        return [worker.receive(lambda done: report(done, total)) for worker in self.workers]


class _Worker:
    """The parent's end of `python -m outrider.envs.worker`.

    Unlike multiprocessing, this neither forks torch's threads nor runs the user's script again.
    """

    def __init__(self, rows: slice, timeout: float) -> None:
        self.name = f"the subprocess of environments {rows.start} to {rows.stop - 1}"
        self.first, self.timeout = rows.start, timeout
        ours, theirs = socket.socketpair()
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "outrider.envs.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # never written to: its end tells that the parent is gone
                stdout=2,
                env={**os.environ, **threads, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        self.connection = Connection(ours.detach())

    def send(self, method: str, arguments: tuple[Any, ...]) -> None:
        with suppress(ConnectionError):  # `receive` reports a dead worker
            self.connection.send_bytes(cloudpickle.dumps((method, arguments)))

    def receive(self, progress: Callable[[int], None]) -> Any:
        while True:
            try:
                if not self.connection.poll(min(self.timeout, 1e6)):
                    self.process.kill()
                    raise RunError(
                        f"{self.name} hung: no answer in {self.timeout:g} s. If the environment"
                        " is just slow, raise --env.timeout."
                    )
                kind, value = self.connection.recv()
            except (EOFError, ConnectionError):
                raise RunError(f"{self.name} died with status {self.wait_or_kill()}.") from None
            match kind:
                case "result":
                    return value
                case "progress":
                    progress(self.first + value)
                case "usage":
                    raise UsageError(value)
                case _:
                    raise RunError(f"{self.name} raised an exception:\n\n{value}")

    def wait_or_kill(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=3)
        self.process.kill()
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait()
