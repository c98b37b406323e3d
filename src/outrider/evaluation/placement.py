"""Where an evaluation plays, so that it never changes what training sees."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.errors import RunError
from outrider.system.child import ChildError
from outrider.system.references import Instance
from outrider.system.watchdog import HangError


class InUseError(Exception):
    """There is nowhere to play without changing what training sees. The text says why."""


class LostEnvsError(RunError):
    """Training cannot have its environments back."""


class Placement(NamedTuple):
    """An evaluation plays in separate environments, or else in training's, or else nowhere.

    Attributes:
        is_separate: Whether it makes environments of its own.
        obstacle: Why training's environments could not be restored afterwards, or "" if they can.
    """

    is_separate: bool
    obstacle: str


def choose_placement(config: Config, task: Task, obstacle_to_replay: str = "") -> Placement:
    """Return where evaluations play, given any reason why the task's episodes do not replay."""
    can, asked = task.capabilities, config.eval.copies
    if task.shared and asked != "separate":
        return Placement(False, f"all its environments share {', '.join(task.shared[:5])}")
    if isinstance(task.factory, Instance):
        is_separate = False
    elif asked == "auto":  # a user who trains in one environment may be unable to have two
        is_separate = can.can_make_second and not (task.is_users and config.rollout.num_envs == 1)
    else:  # Outrider can always make more of its own, and does where it could not restore them
        is_separate = asked == "separate" or not (can.can_restore or task.is_users)
    if not can.can_restore:
        return Placement(is_separate, "the simulator's state cannot be saved and restored")
    # A vector is restored from its own saved state, with no replay.
    return Placement(is_separate, "" if can.is_vector else obstacle_to_replay)


@contextmanager
def restoring(restore: Callable[[], None]) -> Iterator[None]:
    """Call `restore` on leaving, unless the environments hung or died, or the user interrupted."""

    def restore_or_fail() -> None:
        try:
            restore()
        except Exception as error:
            raise LostEnvsError(f"the environment failed after an evaluation: {error!r}") from error

    try:
        yield
    except (HangError, ChildError) as error:
        raise LostEnvsError(str(error)) from None
    except Exception:
        restore_or_fail()
        raise
    restore_or_fail()
