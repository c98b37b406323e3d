"""Asynchronous workers. Each runs the one loop at its own pace, on weights that they all share.

The main process trains nothing. It hands out steps, replaces the dead, and keeps a copy of the
shared state to evaluate and save.
"""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from outrider.config.schema import Config
from outrider.envs.calls import EnvCall
from outrider.errors import RunError
from outrider.parallel.outcomes import join_outcomes
from outrider.parallel.shared_memory import SharedMemory, nameless_file
from outrider.runs.encoding import on_host
from outrider.settings.values import resolved
from outrider.system.child import SECONDS_TO_EXIT, Child, ChildError
from outrider.system.devices import take_gpu
from outrider.trainer import Learner, Outcome, Trainer, TrainerState
from outrider.types import Metrics, Progress

MAX_DEATHS = 3
UPDATES_TO_RECOVER = 20  # after so many, a worker's earlier deaths are forgotten

OpenTrainer = Callable[[int], AbstractContextManager[Trainer]]
"""Builds a trainer whose random streams are those of the given number."""


class Worker:
    """One asynchronous worker, which lives in a subprocess."""

    def __init__(
        self,
        open_trainer: OpenTrainer,
        stream: int,
        state: TrainerState,
        file: int,
        place: tuple[str, int],
    ) -> None:
        take_gpu(*place)
        stack = ExitStack()
        self.trainer, self.close = stack.enter_context(open_trainer(stream)), stack.close
        self.trainer.adopt(state)
        self.comm = SharedMemory(self.trainer, file)
        self.trainer.join(self.comm)

    def call(self, request: EnvCall) -> list[Any]:
        return self.trainer.call(request)

    def update(self, steps: int, total: int, held: Metrics) -> Outcome:
        self.trainer.hold(held)
        clock = self.trainer.collector.clock
        clock.lap("recording")
        self.comm.pull_all()
        outcome = self.trainer.update(steps, total)
        outcome.metrics["train/policy_lag"] = fmean(self.comm.lags)
        outcome.metrics.update({f"time/{name}": seconds for name, seconds in clock.take().items()})
        return outcome


@dataclass
class _Report:
    worker: int
    outcome: Outcome
    time: float


@dataclass
class _Slot:
    """The state that passes from a dead worker to its replacement."""

    worker: int
    steps: int | None = None  # where the update in hand begins; it is done again after a death
    deaths: int = 0
    updates: int = 0  # since the last death


class Supervisor(Learner):
    def __init__(
        self,
        trainer: Trainer,
        config: Config,
        open_trainer: OpenTrainer,
        warn: Callable[[str], None],
    ) -> None:
        self.trainer, self.config, self.open_trainer = trainer, config, open_trainer
        self.warn, self.count = warn, resolved(config.parallel.workers)
        self._file, self._guard, self._closing = nameless_file(), threading.Lock(), False
        self._shared: SharedMemory | None = None
        self._children: dict[int, Child] = {}
        self._threads: list[threading.Thread] = []
        self._reports: queue.SimpleQueue[_Report | Exception] = queue.SimpleQueue()
        self._arrivals: deque[float] = deque(maxlen=2 * self.count + 1)
        self._handed_out = 0  # steps
        # A worker is spoken to in its turn. While `_asking` is held, none begins another.
        self._turns, self._asking = [threading.Lock() for _ in range(self.count)], threading.Lock()
        self._ready: dict[int, Child] = {}
        self._closed = threading.Event()

    def begin(self) -> None:
        self.trainer.begin()

    def restore(self, state: TrainerState, report: Progress) -> str | None:
        self.trainer.adopt(state)
        return "asynchronous workers do not replay"

    def update(self, step: int, total_steps: int) -> Outcome:
        """Return the outcome of all updates that finished since the last call, waiting for one."""
        shared = self._shared or self._start(step)
        reports = [self._next_report()]
        while not self._reports.empty():
            reports.append(self._next_report())
        shared.pull_all()
        self.trainer.collector.clock.lap("waiting")
        outcomes = [(report.worker, report.outcome) for report in reports]
        steps, metrics, episodes = join_outcomes(outcomes, self.config.rollout.num_envs)
        for key in [key for key in metrics if key.startswith("time/")]:
            metrics[key] *= len(reports)
        # Workers tend to finish in bunches, so speed is taken over the last few of each.
        self._arrivals.extend(sorted(report.time for report in reports))
        seconds = max(self._arrivals) - min(self._arrivals)
        metrics["time/sps"] = (len(self._arrivals) - 1) * self.config.rollout_size / seconds
        return Outcome(
            steps, metrics, [replace(episode, step=step + steps) for episode in episodes]
        )

    def call(self, request: EnvCall) -> list[Any]:
        """Call every worker's environments between updates, or its own before any has started."""
        with self._asking, ExitStack() as stack:
            for turn in self._turns:
                stack.enter_context(turn)
            if not self._ready:
                return self.trainer.call(request)
            children = [self._ready[worker] for worker in sorted(self._ready)]
            answers = [answer for child in children for answer in child.call("call", request)]
            self.trainer.collector.envs.note(request)  # for replacements, and a resume
            return answers

    def hold(self, values: Metrics) -> None:
        self.trainer.hold(values)

    def capture(self) -> TrainerState:
        return self.trainer.capture()

    def close(self) -> None:
        with self._guard:
            self._closing = True
            for child in self._children.values():
                child.dismiss()
        self._closed.set()
        for thread in self._threads:
            thread.join(SECONDS_TO_EXIT)
        for child in self._children.values():
            child.process.kill()
        for thread in self._threads:
            thread.join()
        self._file.close()

    def _start(self, step: int) -> SharedMemory:
        self._shared = SharedMemory(self.trainer, self._file.fileno())
        self._handed_out, state = step, on_host(self.trainer.capture())
        self._arrivals.append(time.monotonic())
        for worker in range(self.count):
            self._threads.append(threading.Thread(None, self._supervise, args=(worker, state)))
            self._threads[-1].start()
        return self._shared

    def _next_report(self) -> _Report:
        if isinstance(report := self._reports.get(), Exception):
            raise report
        return report

    def _supervise(self, worker: int, state: TrainerState) -> None:
        """Keep one worker alive until the steps run out."""
        slot = _Slot(worker)
        try:
            while child := self._launch(worker):
                try:
                    return self._drive(child, slot, state)
                except ChildError as error:
                    self._note_death(slot, error)
                finally:
                    child.end()
        except Exception as error:
            self._reports.put(error)

    def _drive(self, child: Child, slot: _Slot, state: TrainerState) -> None:
        total = self.config.run.total_steps
        stream = (self._handed_out + slot.deaths) * self.count + slot.worker + 1
        place = self.config.run.device, slot.worker
        with self._turn(slot.worker):
            now = state | {"collector": {"envs": self.trainer.collector.envs.changes_state()}}
            child.call(Worker, self.open_trainer, stream, now, self._file.fileno(), place)
            self._ready[slot.worker] = child
        if slot.steps is None:
            slot.steps = self._hand_out()
        while slot.steps < total:
            with self._turn(slot.worker):
                outcome = child.call("update", slot.steps, total, self.trainer.held)
            self._reports.put(_Report(slot.worker, outcome, time.monotonic()))
            slot.steps, slot.updates = self._hand_out(), slot.updates + 1
        self._closed.wait()  # a callback may still read its environments

    @contextmanager
    def _turn(self, worker: int) -> Iterator[None]:
        with self._asking:
            self._turns[worker].acquire()
        try:
            yield
        except BaseException:
            self._ready.pop(worker, None)
            raise
        finally:
            self._turns[worker].release()

    def _note_death(self, slot: _Slot, error: ChildError) -> None:
        slot.deaths = 1 + (slot.deaths if slot.updates < UPDATES_TO_RECOVER else 0)
        slot.updates = 0
        if self._closing:
            return
        if slot.deaths >= MAX_DEATHS:
            raise RunError(f"a worker failed {slot.deaths} times in a row: {error}") from None
        self.warn(f"replacing a worker: {error}")

    def _launch(self, worker: int) -> Child | None:
        timeout, files = self.config.parallel.timeout, [self._file.fileno()]
        with self._guard:
            if self._closing:
                return None
            self._children[worker] = Child(f"worker {worker}", timeout, "parallel.timeout", files)
            return self._children[worker]

    def _hand_out(self) -> int:
        with self._guard:
            self._handed_out += self.config.rollout_size
            return self._handed_out - self.config.rollout_size
