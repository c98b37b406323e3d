"""Synchronous workers. Rank 0 runs the run, and every other rank does what it is told.

So stop conditions cannot disagree, and only rank 0 needs the run directory.
"""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from outrider.core.types import State
from outrider.envs.contract import Report
from outrider.parallel.all_reduce import AllReduce, LostRankError
from outrider.parallel.reports import join_outcomes
from outrider.runs.checkpoint import on_host
from outrider.trainer import Outcome, Trainer

OWN = ("collector", "rng", "streams", "torch_rng")  # what differs between ranks, besides add-ons


class Leader:
    """Rank 0's trainer, with the other ranks behind it."""

    def __init__(self, trainer: Trainer, team: AllReduce) -> None:
        self.trainer, self.team = trainer, team
        self._ordering, self._dismissed = threading.Lock(), threading.Event()
        self._reassuring = threading.Thread(target=self._reassure, daemon=True)

    def begin(self) -> None:
        self.trainer.begin()
        with self._order("restore", on_host(self.trainer.state_dict())):
            self.team.scatter([None] * self.team.place.size)
            self.team.collect(None)
        _join(self.trainer, self.team)

    def restore(self, state: State, report: Report) -> str | None:
        """A rank that the checkpoint lacks starts new episodes; one that is gone loses its own."""
        common, others = {**state, "ranks": []}, state.get("ranks", [])
        with self._order("restore", common):
            self.team.scatter(
                [None, *others, *[None] * self.team.place.size][: self.team.place.size]
            )
            troubles = self.team.collect(self.trainer.restore(common, report))
        _join(self.trainer, self.team)
        return next(filter(None, troubles), None)

    def update(self, progress: float) -> Outcome:
        with self._order("update", progress):
            answers = self.team.collect((self.trainer.update(progress), []))
        if any(signals for _, signals in answers):
            signal.raise_signal(signal.SIGTERM)  # not SIGINT: a second one would skip the saving
        outcomes = [(rank, outcome) for rank, (outcome, _) in enumerate(answers)]
        return join_outcomes(outcomes, self.trainer.collector.envs.num_envs)

    def state_dict(self) -> State:
        with self._order("save"):
            return {**self.trainer.state_dict(), "ranks": self.team.collect(None)[1:]}

    def dismiss(self, result: Any) -> None:
        """End the job in good order. Every rank's `follow` gives `result`."""
        with self._order("stop", result):
            self._dismissed.set()

    def __enter__(self) -> Self:
        self._reassuring.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure in (KeyboardInterrupt, SystemExit) and not self._dismissed.is_set():
            with suppress(LostRankError):
                self.dismiss(None)
        self._dismissed.set()
        self._reassuring.join()

    @contextmanager
    def _order(self, name: str, argument: Any = None) -> Iterator[None]:
        with self._ordering:
            try:
                self.team.broadcast((name, argument))
                yield
            except BaseException:
                self._dismissed.set()  # the ranks are out of step, so nothing more may be sent
                raise

    def _reassure(self) -> None:
        """While rank 0 warms up or evaluates, the others should not take it for lost."""
        while not self._dismissed.wait(min(self.team.timeout / 4, 60)):
            with self._ordering, suppress(LostRankError):  # the next order will find that out
                if not self._dismissed.is_set():
                    self.team.broadcast(("wait", None))


def follow(trainer: Trainer, team: AllReduce, signals: Sequence[int]) -> Any:
    """Be a rank other than 0. Any `signals` are passed on, so that rank 0 saves and stops."""
    _join(trainer, team)
    while True:
        match team.broadcast():
            case "restore", common:
                trouble = None
                if own := team.scatter():
                    own["add_ons"] = common["add_ons"] | own["add_ons"]
                    trouble = trainer.restore(common | own, lambda *_: None)
                else:
                    trainer.adopt(common)
                team.collect(trouble)
            case "update", progress:
                team.collect((trainer.update(progress), list(signals)))
            case "save", _:
                team.collect(_own_part(trainer))
            case "stop", result:
                return result


def _join(trainer: Trainer, team: AllReduce) -> None:
    trainer.join(team)
    trainer.collector.envs.workers = team.place.size


def _own_part(trainer: Trainer) -> State:
    state, weights = trainer.state_dict(), dict(trainer.add_ons.named_parameters())
    add_ons = {name: value for name, value in state["add_ons"].items() if name not in weights}
    return on_host({"add_ons": add_ons, **{name: state[name] for name in OWN}})
