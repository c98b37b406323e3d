"""Guarding the Gymnasium environments in this process against hangs, and against each other."""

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


class TooManyEnvsError(UsageError):
    """So many environments cannot run at once, or not in the processes that were asked for."""


class EnvGuard:
    """Makes and closes environments, and runs their methods under a watchdog.

    Each of a user's environments also has its own stream in the global random generators, so `run`
    must be called within `private_generators`.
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
                raise TooManyEnvsError(
                    f"environment {made + 1} of {task.settings.id} cannot be made: {error!r:.200}."
                    " If the simulator allows only so many, lower --num-envs."
                ) from error
            raise

    def private_generators(self) -> AbstractContextManager[None]:
        return own_globals() if self.is_private else nullcontext()

    def run(self, i: int, function: Callable[[], T], seed: int | None = None) -> T:
        """Run a function that uses environment `i`. A `seed` first reseeds its stream."""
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
    """Return the environments' watchdog. It is off in a subprocess, whose parent watches it."""
    timeout = settings.timeout if is_watched else None
    return Watchdog(f"the environment {settings.id}", timeout, "env.timeout")
