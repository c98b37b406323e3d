"""Copies of a Gymnasium environment in this process, kept from disturbing it and each other."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TypeVar

from outrider.envs.families.base import Env
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.settings.task import EnvSettings
from outrider.system.generators import Generators, own_globals, seed_globals
from outrider.system.watchdog import Watchdog

T = TypeVar("T")


class CannotCopyError(UsageError):
    """So many copies cannot live at once, or not in the processes that were asked for."""


class Copies:
    """Calls go through `call`, within `kept_apart`. Each is watched for hangs and `sys.exit`, and
    each copy of a user's environment finds its own stream in the global generators.
    """

    def __init__(self, task: Task, seeds: Sequence[int], is_watched: bool = True) -> None:
        self.watchdog = watchdog_for(task.settings, is_watched)
        self.is_private = task.is_users
        self._generators: list[Generators] = []
        self.envs: list[Env] = []
        try:
            for seed in seeds:
                with (
                    own_globals(seed) if self.is_private else nullcontext(),
                    self.watchdog.starting(),
                ):
                    self.envs.append(task.make())
                    self._generators += [Generators()] if self.is_private else []
        except BaseException as error:
            made = len(self.envs)
            self.close()  # a licence must not stay taken
            if made and isinstance(error, Exception) and not isinstance(error, RunError):
                raise CannotCopyError(
                    f"copy {made + 1} of {task.settings.id} cannot be made: {error!r:.200}. If the"
                    " simulator allows only so many, lower --num-envs."
                ) from error
            raise

    def kept_apart(self) -> AbstractContextManager[None]:
        return own_globals() if self.is_private else nullcontext()

    def call(self, i: int, function: Callable[[], T], seed: int | None = None) -> T:
        """`seed` begins that copy's stream anew."""
        if not self.is_private:
            with self.watchdog:
                return function()
        self._generators[i].install()
        if seed is not None:
            seed_globals(seed)
        with self.watchdog:
            result = function()
        self._generators[i].capture()
        return result

    def close(self) -> None:
        with closing(self.watchdog):
            while self.envs:
                with self.watchdog:
                    self.envs.pop(0).close()


def watchdog_for(settings: EnvSettings, is_watched: bool = True) -> Watchdog:
    """A subprocess is watched by its parent instead."""
    timeout = settings.timeout if is_watched else None
    return Watchdog(f"the environment {settings.id}", timeout, "env.timeout")
