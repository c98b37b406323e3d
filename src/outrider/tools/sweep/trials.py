"""Where trials come from: every point of a grid, or an Optuna study."""

import hashlib
import itertools
import json
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from outrider.config.keys import setting_at
from outrider.config.migrate import FORMAT, migrate_settings
from outrider.errors import UsageError, require
from outrider.system.atomic import write_atomically
from outrider.tools.sweep.file import SweepFile, SweepSettings
from outrider.types import Values

STARTUP_TRIALS = 5  # before any is pruned, or sampled other than at random
OWN_STUDY, STUDY_NAME = "study.db", "study-name"  # files in a sweep's folder


@dataclass
class Trial:
    """One setting of a sweep, over its seeds.

    Attributes:
        name: Of its folder, which has a run for each seed.
        point: The settings that vary.
        status: "waiting", and then "finished", "pruned" or "failed".
        scores: One for each seed.
        reason: Why it failed.
    """

    name: str
    point: Values
    status: str = "waiting"
    scores: list[float] = field(default_factory=list)
    reason: str = ""


class GridSampler:
    def __init__(self, sweep: SweepFile, folder: Path) -> None:
        self.known = [Trial(_name(point), point) for point in sweep.grid()]
        self.total = len(self.known)
        self._waiting: Iterator[Trial] = iter(self.known)

    def ask(self) -> Trial | None:
        return next(self._waiting, None)

    def should_prune(self, trial: Trial, stage: int, score: float) -> bool:
        return False

    def tell(self, trial: Trial, score: float | None) -> None:
        pass


class OptunaSampler:
    """Trials from an Optuna study, which stores them so that a sweep can continue."""

    def __init__(self, sweep: SweepFile, folder: Path) -> None:
        self.sweep, self.total, settings = sweep, sweep.settings.trials, sweep.settings
        self._optuna = optuna = require("optuna", "optuna", "A search")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            self._study = _open_study(optuna, settings, folder)
        except Exception as error:  # SQLAlchemy's, or its driver's
            raise UsageError(f"cannot open the study: {error!s:.200}. Check storage.") from None
        self._guard, self.known = threading.Lock(), []
        self._handles: dict[str, Any] = {}
        self._unfinished: list[Trial] = []
        self._study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=STARTUP_TRIALS, seed=len(self._study.trials)
        )
        for past in self._study.trials:
            if past.state.is_finished():
                self.known.append(Trial(**past.user_attrs["trial"]))
            else:
                self._unfinished.append(self._open(optuna.Trial(self._study, past._trial_id)))

    def ask(self) -> Trial | None:
        with self._guard:
            if self._unfinished:
                return self._unfinished.pop(0)
            return self._open(self._study.ask()) if len(self.known) < self.total else None

    def should_prune(self, trial: Trial, stage: int, score: float) -> bool:
        with self._guard:
            handle = self._handles[trial.name]
            if stage in self._study.trials[handle.number].intermediate_values:
                return False  # it passed this stage before the sweep was stopped
            handle.report(score, stage)
            return bool(handle.should_prune())

    def tell(self, trial: Trial, score: float | None) -> None:
        state = {"finished": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}[trial.status]
        with self._guard:
            self._handles[trial.name].set_user_attr("trial", vars(trial))
            value = score if trial.status == "finished" else None
            self._study.tell(self._handles[trial.name], value, self._optuna.trial.TrialState[state])

    def _open(self, handle: Any) -> Trial:
        """Sample a trial's settings. An unfinished trial gets the same values again."""
        point = {}
        for key, span in self.sweep.ranges.items():
            if _is_whole(key):
                point[key] = handle.suggest_int(key, int(span.low), int(span.high), log=span.log)
            else:
                point[key] = handle.suggest_float(key, span.low, span.high, log=span.log)
        # A study refuses other choices than it began with, though a migration may rename them.
        first = self._study.get_trials(deepcopy=False)[0].distributions
        for key, values in self.sweep.choices.items():
            choices = first[key].choices if key in first else [*map(json.dumps, values)]
            point[key] = json.loads(handle.suggest_categorical(key, choices))
        migrate_settings(point, FORMAT)
        self.known.append(trial := Trial(f"trial-{handle.number:03}", point))
        self._handles[trial.name] = handle
        return trial


Sampler = GridSampler | OptunaSampler


def has_trained(folder: Path) -> bool:
    return any(folder.glob("*/*/checkpoints/*"))


def forget_study(folder: Path) -> None:
    """Make a search start afresh. Nothing is deleted from a storage that others may use."""
    for name in (OWN_STUDY, STUDY_NAME):
        (folder / name).unlink(missing_ok=True)


def _open_study(optuna: Any, settings: SweepSettings, folder: Path) -> Any:
    """Open the sweep's study. In a shared storage, a new sweep takes the first free name."""
    create = partial(
        optuna.create_study,
        direction="maximize" if settings.goal == "max" else "minimize",
        pruner=optuna.pruners.MedianPruner(STARTUP_TRIALS),
    )
    if not settings.storage:
        file = str((folder / OWN_STUDY).resolve()).replace("%", "%25").replace("?", "%3F")
        return create(storage=f"sqlite:///{file}", study_name="sweep", load_if_exists=True)
    note, stem = folder / STUDY_NAME, folder.resolve().name
    names: Iterator[str] = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
    if note.exists():
        names = iter([note.read_text("utf-8").rstrip("\r\n")])
    while True:
        with suppress(optuna.exceptions.DuplicatedStudyError):
            study = create(
                storage=settings.storage, study_name=next(names), load_if_exists=note.exists()
            )
            write_atomically(note, study.study_name.encode())
            return study


def _is_whole(key: str) -> bool:
    return bool(re.search(r"\bint\b", str(setting_at(key).field.annotation)))


def _name(point: Values) -> str:
    """Return a trial's name, made from its values so that a growing grid finds its old trials."""
    words = "-".join(map(str, point.values())) or "trial"
    digest = hashlib.sha256(json.dumps(point, sort_keys=True).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', words).strip('-.')[-60:]}-{digest[:6]}"
