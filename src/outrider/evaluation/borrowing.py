"""Playing in training's own copies of an environment, and then giving them back as they were."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

from outrider.envs.contract import why_not_replayed
from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.simulator import Simulator
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.errors import RunError, UsageError
from outrider.rollout.collector import Collector
from outrider.runs.encoding import on_host
from outrider.system.child import ChildError
from outrider.system.seeds import Seeds
from outrider.system.watchdog import HangError
from outrider.types import State

TaskFor = Callable[[int], Task]  # is given the number of copies


class InUseError(Exception):
    """There is nowhere to play without changing what training sees. The text says why."""


class LostCopiesError(RunError):
    """Training cannot have its environments back."""


@dataclass
class Lender:
    """Training's environments, which are lent only if they can be brought back exactly.

    Attributes:
        obstacle: Why a replay would not bring single environments back, if that is known.
    """

    training: Collector
    obstacle: str
    warn: Callable[[str], None]

    @contextmanager
    def copies(
        self, task_for: TaskFor, seeds: Seeds, limit: int | None, for_good: bool
    ) -> Iterator[VectorEnv]:
        """Lend single environments. Unless it is `for_good`, a replay then brings them back."""
        own, state = self.training.envs, self.training.state_dict()
        if not for_good:
            self._refuse_unless_replayable(state["envs"]["backend"])
        backend, task = cast(GymnasiumBackend, own.backend), task_for(own.num_envs)
        if task.wrap and not hasattr(backend, "envs"):
            raise UsageError("training's copies are in subprocesses. Use --eval.copies separate.")
        own_seeds, bare = backend.seeds, list(backend.envs) if task.wrap else []

        def give_back() -> None:
            if bare:
                backend.envs[:] = bare
            if not for_good:
                backend.restart(own_seeds)
                self._replay(state)

        with _finally(give_back, for_good):
            if task.wrap:
                backend.envs[:] = map(task.wrap, bare)
            backend.restart(seeds, limit)
            yield VectorEnv(task, own.num_envs, start=lambda: backend)

    @contextmanager
    def vector(self, simulator: Simulator) -> Iterator[None]:
        """Lend a vector, whose state is saved and restored."""
        if not simulator.is_restorable:
            raise InUseError("the simulator's state cannot be saved and restored")
        state = on_host(simulator.env.state_dict())
        with _finally(partial(simulator.env.load_state_dict, state), for_good=False):
            yield

    def _refuse_unless_replayable(self, state: State) -> None:
        if self.obstacle:
            raise InUseError(self.obstacle)
        if self.training.envs.changes:
            raise InUseError("a callback has changed the environment")
        if state["lengths"] != [*map(len, state["actions"])]:
            raise InUseError(why_not_replayed(state))

    def _replay(self, state: State) -> None:
        if not self.training.replay(state, lambda *_: None):
            self.obstacle = why_not_replayed(state["envs"]["backend"])
            self.warn(f"an evaluation has changed training, since {self.obstacle}. No other will.")


@contextmanager
def _finally(give_back: Callable[[], object], for_good: bool) -> Iterator[None]:
    """Give the environments back unless they have hung or died, or the user has interrupted."""

    def checked() -> None:
        try:
            give_back()
        except Exception as error:
            raise LostCopiesError(
                f"the environment failed after an evaluation: {error!r}"
            ) from error

    try:
        yield
    except (HangError, ChildError) as error:
        raise (error if for_good else LostCopiesError(str(error))) from None
    except Exception:
        checked()
        raise
    checked()
