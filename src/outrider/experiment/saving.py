"""Saving a run: at intervals, and when an error ends it between two saves."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from outrider.runs.checkpoint import Checkpoint
from outrider.runs.directory import RunDirectory
from outrider.runs.logs import Logs
from outrider.settings.running import CheckpointSettings
from outrider.system.machine import release_freed_memory

# Between saves a checkpoint is kept in memory, whenever 100 times its cost has passed. With a
# fragile simulator, a small one is kept after each update.
COST_RATIO, MIN_SECONDS, SMALL_BYTES = 100, 1.0, 4 << 20


class Saver:
    """Saves the checkpoints that `capture` takes, which it can do only between updates."""

    def __init__(
        self,
        directory: RunDirectory,
        settings: CheckpointSettings,
        logs: Logs,
        capture: Callable[[], Checkpoint],
        is_fragile: bool,
    ) -> None:
        self.directory, self.settings, self.logs = directory, settings, logs
        self._capture, self._is_fragile, self._writing = capture, is_fragile, threading.Lock()
        self._saved_at = self._kept_at = monotonic()
        self._unsaved: tuple[bytes, int] | None = None
        self._cost, self._size = 0.0, 0

    def is_due(self) -> bool:
        return monotonic() - self._saved_at >= self.settings.seconds or self.directory.is_lost()

    def save(self, is_best: bool = False, is_milestone: bool = False) -> None:
        self.keep()
        self._write(self.directory, is_best, is_milestone)
        self._release()

    def keep_if_due(self) -> None:
        is_due = monotonic() - self._kept_at >= max(COST_RATIO * self._cost, MIN_SECONDS)
        if is_due or (self._is_fragile and self._size < SMALL_BYTES):
            self.keep()

    def rescue(self) -> str:
        """Write what is kept in memory, from any thread. Return a sentence on where it went."""
        if self._unsaved is None:
            return ""
        directory, step = self.directory, self._unsaved[1]
        with suppress(OSError):  # the cause of the end matters more
            if directory.is_lost():
                directory = directory.beside(f"rescued-{step}")
            self._write(directory)
            return f"The run is saved at step {step:,}, in {directory.path}."
        return ""

    def keep(self) -> None:
        """Take a checkpoint and keep it in memory, for `rescue`."""
        self._release()
        began, checkpoint = monotonic(), self._capture()
        self._unsaved = checkpoint.encode(), checkpoint.step
        self._kept_at = monotonic()
        self._cost, self._size = self._kept_at - began, len(self._unsaved[0])

    def _release(self) -> None:
        """A large checkpoint seldom fits where the last one was, so each would add to the peak."""
        if self._size >= SMALL_BYTES:
            release_freed_memory()

    def _write(
        self, directory: RunDirectory, is_best: bool = False, is_milestone: bool = False
    ) -> None:
        with self._writing:
            if self._unsaved:
                data, step = self._unsaved
                self.logs.sync()
                directory.save(data, is_best, step if is_milestone else None, self.settings.keep)
            self._unsaved, self._saved_at = None, monotonic()
