"""Playing in training's own copies of an environment, where there may be no others."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.replaying import carried_between, why_not_replayed
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.errors import RunError, UsageError
from outrider.rollout.collector import Collector
from outrider.system.child import ChildError
from outrider.system.seeds import Seeds
from outrider.system.watchdog import HangError
from outrider.types import State

SEPARATE = "If the simulator allows more copies, use --eval.copies separate."
TaskFor = Callable[[int], Task]  # is given the number of copies


class LostCopiesError(RunError):
    """Training cannot have its environments back."""


@contextmanager
def borrowed(
    training: Collector,
    task_for: TaskFor,
    seeds: Seeds,
    limit: int | None,
    warn: Callable[[str], None],
) -> Iterator[VectorEnv]:
    """Afterwards a replay brings training's episodes back, as in a resume."""
    own, state = training.envs, training.state_dict()
    backend, task = cast(GymnasiumBackend, own.backend), task_for(own.num_envs)
    if task.wrap and not hasattr(backend, "envs"):
        raise UsageError("training's copies are in subprocesses. Use --eval.copies separate.")
    own_seeds, bare = backend.seeds, list(backend.envs) if task.wrap else []

    def give_back() -> None:
        if bare:
            backend.envs[:] = bare
        _bring_back(training, state, own_seeds, warn)

    try:
        if task.wrap:
            backend.envs[:] = map(task.wrap, bare)
        backend.restart(seeds, limit)
        yield VectorEnv(task, backend, own.num_envs)
    except (HangError, ChildError) as error:
        raise LostCopiesError(str(error)) from None
    except Exception:
        give_back()
        raise
    give_back()


def _bring_back(
    training: Collector, state: State, seeds: Seeds, warn: Callable[[str], None]
) -> None:
    backend, before = training.envs.backend, state["envs"]["backend"]
    try:
        backend.restart(seeds)
        arrived = training.replay(state, lambda *_: None)
    except Exception as error:
        raise LostCopiesError(f"the environment failed after an evaluation: {error!r}") from error
    if not arrived:
        warn(f"{why_not_replayed(before)}. So an evaluation ends training's episodes. {SEPARATE}")
    elif kept := carried_between(before, backend.state_dict()):
        warn(f"an evaluation changes {', '.join(kept[:5])} in training's copy. {SEPARATE}")
