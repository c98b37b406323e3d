"""Synchronous workers. Rank 0 runs the run, and every other rank does what it is told.

So stop conditions cannot disagree, and only rank 0 needs the run directory.
"""

import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import cloudpickle

from outrider.envs.calls import EnvCall
from outrider.errors import RunError, UsageError
from outrider.parallel.all_reduce import AllReduce, LostRankError
from outrider.parallel.outcomes import join_outcomes
from outrider.runs.encoding import on_host
from outrider.trainer import Learner, Outcome, Trainer, TrainerState
from outrider.types import Metrics, Progress


class Leader(Learner):
    """Rank 0's trainer, which also commands the other ranks."""

    def __init__(self, trainer: Trainer, comm: AllReduce) -> None:
        self.trainer, self.comm = trainer, comm
        self._commanding, self._dismissed = threading.Lock(), threading.Event()
        self._heartbeats = threading.Thread(target=self._send_heartbeats, daemon=True)

    def begin(self) -> None:
        self.trainer.begin()
        with self._command("restore", on_host(self.trainer.capture())):
            self.comm.scatter([None] * self.comm.size)
            self.comm.gather(None)
        self.trainer.join(self.comm)

    def restore(self, state: TrainerState, report: Progress) -> str | None:
        """Restore every rank. A new rank starts new episodes, and a missing one loses its own."""
        common, others = state | {"ranks": []}, state.get("ranks", [])
        with self._command("restore", common):
            self.comm.scatter([None, *others, *[None] * self.comm.size][: self.comm.size])
            causes = self.comm.gather(self.trainer.restore(common, report))
        self.trainer.join(self.comm)
        return next(filter(None, causes), None)

    def update(self, step: int, total_steps: int) -> Outcome:
        with self._command("update", (step, total_steps)):
            answers = self.comm.gather((self.trainer.update(step, total_steps), []))
        if any(signals for _, signals in answers):
            signal.raise_signal(signal.SIGTERM)  # not SIGINT: a second one would skip the saving
        outcomes = [(rank, outcome) for rank, (outcome, _) in enumerate(answers)]
        return join_outcomes(outcomes, self.trainer.collector.envs.num_envs)

    def call(self, request: EnvCall) -> list[Any]:
        return [answer for answers in self._on_every_rank("call", request) for answer in answers]

    def hold(self, values: Metrics) -> None:
        self._on_every_rank("hold", values)

    def capture(self) -> TrainerState:
        with self._command("save"):
            return {**self.trainer.capture(), "ranks": self.comm.gather(None)[1:]}

    def dismiss(self, result: Any) -> None:
        """End the job cleanly. Every rank's `follow` returns `result`."""
        if not self._dismissed.is_set():
            with self._command("stop", result):
                self._dismissed.set()

    def __enter__(self) -> Self:
        self._heartbeats.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure in (KeyboardInterrupt, SystemExit):
            with suppress(LostRankError):
                self.dismiss(None)
        self._dismissed.set()
        self._heartbeats.join()

    def _on_every_rank(self, method: str, argument: Any) -> list[Any]:
        """Call a method of every trainer. Errors wait for all, so that the run can be saved."""
        message = cloudpickle.dumps((method, argument))
        with self._command("call", message):
            results = [*map(cloudpickle.loads, self.comm.gather(_call(self.trainer, message)))]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    @contextmanager
    def _command(self, name: str, argument: Any = None) -> Iterator[None]:
        with self._commanding:
            try:
                self.comm.broadcast((name, argument))
                yield
            except BaseException:
                self._dismissed.set()  # the ranks are out of step, so nothing more may be sent
                raise

    def _send_heartbeats(self) -> None:
        """Send heartbeats, so that other ranks do not time out while rank 0 evaluates."""
        while not self._dismissed.wait(min(self.comm.timeout / 4, 60)):
            with self._commanding, suppress(LostRankError):  # the next command will find that out
                if not self._dismissed.is_set():
                    self.comm.broadcast(("wait", None))


def follow(trainer: Trainer, comm: AllReduce, signals: Sequence[int]) -> Any:
    """Run a rank other than 0. Any `signals` are passed on, so that rank 0 saves and stops."""
    trainer.join(comm)
    while True:
        match comm.broadcast():
            case "restore", common:
                cause = None
                if own := comm.scatter():
                    own["add_ons"] = common["add_ons"] | own["add_ons"]
                    cause = trainer.restore(common | own, lambda *_: None)
                else:
                    trainer.adopt(common)
                comm.gather(cause)
            case "update", steps:
                comm.gather((trainer.update(*steps), list(signals)))
            case "call", message:
                comm.gather(_call(trainer, message))
            case "save", _:
                comm.gather(_own_part(trainer))
            case "stop", result:
                return result


def _call(trainer: Trainer, message: bytes) -> bytes:
    try:
        method, argument = cloudpickle.loads(message)
        return bytes(cloudpickle.dumps(getattr(trainer, method)(argument)))
    except (UsageError, RunError) as error:
        return bytes(cloudpickle.dumps(error))
    except Exception:
        failure = RunError(f"a worker raised an exception:\n\n{traceback.format_exc()}")
        return bytes(cloudpickle.dumps(failure))


def _own_part(trainer: Trainer) -> TrainerState:
    """Return the part of a trainer's state that differs between ranks."""
    own, weights = trainer.capture(), dict(trainer.add_ons.named_parameters())
    del own["network"], own["optimizers"], own["estimator"]
    own["add_ons"] = {name: value for name, value in own["add_ons"].items() if name not in weights}
    return on_host(own)
