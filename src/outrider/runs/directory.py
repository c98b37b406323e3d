"""The layout of a run directory."""

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from outrider.config.migrate import check_format
from outrider.config.schema import Config
from outrider.errors import RunError, UsageError
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.encoding import DamagedCheckpointError
from outrider.system.atomic import clear_scratch, write_atomically
from outrider.types import State

SUMMARY_FORMAT = 1


@contextmanager
def locked(folder: Path, option: str) -> Iterator[None]:
    """Create a folder and keep other processes out. The system frees a killed one's lock."""
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise UsageError(
            f"another process is training in {folder}. Stop it, or choose another {option}."
        ) from None
    except OSError as error:
        raise UsageError(
            f"cannot write to {folder}: {error.strerror}. Choose another {option}."
        ) from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Run:
    """A run on disk. It can be passed wherever a run's path can.

    Attributes:
        dir: Its directory.
        summary: summary.json, as it was when training ended.
    """

    dir: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.dir)


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path, path = path, path.absolute()  # a simulator may change the working folder
        self._root = path
        self._held: os.stat_result | None = None  # of the lock's file
        self.config, self.summary = path / "config.toml", path / "summary.json"
        self.metrics, self.episodes = path / "metrics.jsonl", path / "episodes.jsonl"
        self.visits, self.console = path / "visits.jsonl", path / "console.log"
        self.videos, self.datasets = path / "videos", path / "datasets"
        self.published = path / "model.safetensors"  # in a folder that `publish` wrote
        self.events = path / "tensorboard" / "events.out.tfevents.outrider"
        self.checkpoints = path / "checkpoints"
        self.latest, self.previous, self.best = (
            self.checkpoints / f"{name}.safetensors" for name in ("latest", "previous", "best")
        )

    @classmethod
    def named_after(cls, config: Config) -> "RunDirectory":
        """Return a new folder `runs/ENV-ALGO-TIME-seedN`."""
        env = re.sub(r"[^\w.]+", "-", re.sub(r".*[/\\](?=.*:)", "", config.env.id or ""))
        while True:
            name = f"{env.strip('-')}-{config.algo}-{time.strftime('%Y%m%d-%H%M%S')}"
            path = Path("runs") / f"{name}-seed{config.run.seed}"
            if not path.exists():
                return cls(path)
            time.sleep(0.2)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out, and notice if the folder is replaced all the same."""
        with locked(self.path, "--run-dir"):
            self._held = (self._root / ".lock").stat()
            yield

    def is_lost(self) -> bool:
        """Return whether the locked folder has been deleted, moved or replaced."""
        with suppress(FileNotFoundError, NotADirectoryError):
            held = self._held
            return held is not None and not os.path.samestat(held, (self._root / ".lock").stat())
        return True

    def beside(self, suffix: str) -> "RunDirectory":
        """Create a new folder next to this one."""
        self._root.parent.mkdir(parents=True, exist_ok=True)
        prefix = f"{self._root.name}-{suffix}-"
        return RunDirectory(Path(tempfile.mkdtemp(prefix=prefix, dir=self._root.parent)))

    def clear_leftovers(self) -> None:
        """Delete what a killed process left half written. The caller must hold the run's lock.

        A report or a video that another process is still writing is left alone.
        """
        for folder in (self.path, self.checkpoints, self.videos, self.datasets):
            for file in folder.glob(".*.partial"):
                with suppress(OSError):
                    file.unlink()
            for scratch in folder.glob(".partial-*"):
                clear_scratch(folder / scratch.name.removesuffix(".lock"))

    def holds_users_config(self) -> bool:
        """Return whether the user put config.toml here. A run writes console.log first."""
        return self.config.exists() and not (self.console.exists() or self.summary.exists())

    def holds_run(self) -> bool:
        return any(path.exists() for path in (self.config, self.summary, self.metrics, self.latest))

    def has_trained(self) -> bool:
        """Return whether there is anything that starting afresh would lose."""
        logged = self.metrics.exists() and self.metrics.stat().st_size > 0
        return logged or self.published.exists() or any(self.checkpoints.glob("*.safetensors"))

    def write_summary(self, summary: State) -> None:
        self._refuse_lost()
        text = json.dumps({"format": SUMMARY_FORMAT, **summary}, indent=2, allow_nan=False)
        write_atomically(self.summary, f"{text}\n".encode())

    def read_summary(self) -> State:
        """Return the summary, or {} if it is unreadable, since training needs nothing from it."""
        summary: State = {}
        with suppress(OSError, ValueError, TypeError):
            summary = dict(json.loads(self.summary.read_bytes()))
        check_format(summary.get("format", SUMMARY_FORMAT), SUMMARY_FORMAT, self.summary)
        return summary

    def save(self, data: bytes, is_best: bool, milestone: int | None, keep: int | None) -> None:
        """Write a checkpoint. `latest` comes last, so a resume redoes what a crash interrupts."""
        self._refuse_lost()
        self.checkpoints.mkdir(exist_ok=True)
        if is_best:
            write_atomically(self.best, data)
        if milestone is not None:
            write_atomically(self.checkpoints / f"step-{milestone}.safetensors", data)
        write_atomically(self.latest, data, keep_old_as=self.previous)
        for old in self.milestones()[keep:] if keep else ():
            old.unlink()

    def milestones(self) -> list[Path]:
        """Return the checkpoints step-N, the newest first."""
        found = [
            path
            for path in self.checkpoints.glob("step-*.safetensors")
            if path.stem[5:].isdecimal()
        ]
        return sorted(found, key=lambda path: -int(path.stem[5:]))

    def read_latest(self, warn: Callable[[str], None]) -> Checkpoint:
        """Return the newest checkpoint that is not damaged."""
        candidates = [self.latest, self.previous, *self.milestones(), self.best, self.published]
        damage: list[str] = []
        for path in filter(Path.exists, candidates):
            try:
                whole = Checkpoint.read(path)
            except DamagedCheckpointError as error:
                damage.append(str(error))
                continue
            if path not in (self.latest, self.published):
                why = " ".join(damage) or f"{self.latest} is missing."
                warn(f"{why} Using {path.name} instead.")
            return whole
        if damage:
            raise UsageError(f"{damage[0]} No whole checkpoint is left; restore one from a copy.")
        if not self.path.exists():
            raise UsageError(f"there is no run at {self.path}. Check the path.")
        raise UsageError(f"{self.path} has no checkpoint. Name a run's folder, or train a new one.")

    def read_checkpoint(self, which: str | Path, warn: Callable[[str], None]) -> Checkpoint:
        """Read `latest`, `best`, `step-N` or a file. If `self.path` is a file, read that."""
        if self.path.is_file():
            return Checkpoint.read(self.path)
        self.read_summary()  # refuses a run of a newer format
        if which == "latest" or (which == "best" and self.published.exists()):
            return self.read_latest(warn)
        places = [self.checkpoints / f"{which}.safetensors", self.checkpoints / which, Path(which)]
        for path in filter(Path.is_file, places):
            return Checkpoint.read(path)
        names = ", ".join(sorted(path.stem for path in self.checkpoints.glob("*.safetensors")))
        why = " An evaluation during training writes it." if which == "best" else ""
        raise UsageError(f"{self.path} has no checkpoint {which}.{why} It has: {names or 'none'}.")

    def _refuse_lost(self) -> None:
        if self.is_lost():
            raise RunError(f"{self.path} was deleted, moved or replaced while the run was in it.")
