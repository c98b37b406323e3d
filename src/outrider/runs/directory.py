"""The layout of a run directory."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from outrider.config.files import check_format
from outrider.config.settings import Config
from outrider.core.errors import UsageError
from outrider.core.types import State
from outrider.runs import checkpoint
from outrider.runs.atomic import write_atomically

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


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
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
        """A new folder `runs/ENV-ALGO-TIME-seedN`."""
        env = re.sub(r"[^\w.]+", "-", re.sub(r".*[/\\](?=.*:)", "", config.env.id or ""))
        while True:
            name = f"{env.strip('-')}-{config.algo}-{time.strftime('%Y%m%d-%H%M%S')}"
            path = Path("runs") / f"{name}-seed{config.run.seed}"
            if not path.exists():
                return cls(path)
            time.sleep(0.2)

    def holds_run(self) -> bool:
        return any(each.exists() for each in (self.config, self.summary, self.metrics, self.latest))

    def has_trained(self) -> bool:
        """Whether there is anything that starting afresh would lose."""
        logged = self.metrics.exists() and self.metrics.stat().st_size > 0
        return logged or self.published.exists() or any(self.checkpoints.glob("*.safetensors"))

    def write_summary(self, summary: State) -> None:
        text = json.dumps({"format": SUMMARY_FORMAT, **summary}, indent=2, allow_nan=False)
        write_atomically(self.summary, f"{text}\n".encode())

    def read_summary(self) -> State:
        """Empty if it is missing or unreadable: training needs nothing from it."""
        summary: State = {}
        with suppress(OSError, ValueError, TypeError):
            summary = dict(json.loads(self.summary.read_bytes()))
        check_format(summary.get("format", SUMMARY_FORMAT), SUMMARY_FORMAT, self.summary)
        return summary

    def save(self, state: State, is_best: bool, milestone: int | None, keep: int | None) -> None:
        """`latest` is written last: whatever a crash cuts short is done again on resuming."""
        data = checkpoint.encode(state)
        self.checkpoints.mkdir(exist_ok=True)
        if is_best:
            write_atomically(self.best, data)
        if milestone is not None:
            write_atomically(self.checkpoints / f"step-{milestone}.safetensors", data)
        write_atomically(self.latest, data, keep_old_as=self.previous)
        for old in self.milestones()[keep:] if keep else ():
            old.unlink()

    def milestones(self) -> list[Path]:
        """Newest first."""
        found = [
            each
            for each in self.checkpoints.glob("step-*.safetensors")
            if each.stem[5:].isdecimal()
        ]
        return sorted(found, key=lambda each: -int(each.stem[5:]))

    def read_latest(self, warn: Callable[[str], None]) -> State:
        """The newest checkpoint that is whole."""
        candidates = [self.latest, self.previous, *self.milestones(), self.best, self.published]
        damage: list[str] = []
        for path in filter(Path.exists, candidates):
            try:
                state = checkpoint.read(path)
            except checkpoint.DamagedCheckpointError as error:
                damage.append(str(error))
                continue
            if path not in (self.latest, self.published):
                warn(
                    f"{' '.join(damage) or f'{self.latest} is missing.'} Using {path.name} instead."
                )
            return state
        if damage:
            raise UsageError(f"{damage[0]} No whole checkpoint is left; restore one from a copy.")
        if not self.path.exists():
            raise UsageError(f"there is no run at {self.path}. Check the path.")
        raise UsageError(f"{self.path} has no checkpoint. Name a run's folder, or train a new one.")

    def read_checkpoint(self, which: str | Path, warn: Callable[[str], None]) -> State:
        """`latest`, `best`, the name of a milestone, or any file."""
        self.read_summary()  # refuses a run of a newer format
        if which == "latest" or (which == "best" and self.published.exists()):
            return self.read_latest(warn)
        places = [self.checkpoints / f"{which}.safetensors", self.checkpoints / which, Path(which)]
        for path in filter(Path.is_file, places):
            return checkpoint.read(path)
        names = ", ".join(sorted(each.stem for each in self.checkpoints.glob("*.safetensors")))
        why = " An evaluation during training writes it." if which == "best" else ""
        raise UsageError(f"{self.path} has no checkpoint {which}.{why} It has: {names or 'none'}.")
