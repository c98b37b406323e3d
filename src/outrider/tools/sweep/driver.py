"""Running a sweep's trials, and ranking them."""

import json
import math
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, pstdev

import tomli_w

from outrider.config.keys import nest, setting_at
from outrider.config.layers import Layer, merge
from outrider.config.migrate import FORMAT, REMOVED, check_format, migrate_sweep
from outrider.errors import RunError, UsageError, suggest
from outrider.runs.console import Console, describe_aids
from outrider.runs.directory import RunDirectory, locked
from outrider.runs.logs import read_rows
from outrider.system.atomic import reporting_full_disk, write_atomically
from outrider.system.child import obstacle_to_sending
from outrider.system.signals import returning_on_interrupt
from outrider.tools.sweep.executors import Executor, LocalExecutor, RayExecutor
from outrider.tools.sweep.file import SweepFile
from outrider.tools.sweep.trials import (
    STUDY_NAME,
    GridSampler,
    OptunaSampler,
    Sampler,
    Trial,
    forget_study,
    has_trained,
)
from outrider.types import State

STAGES = (0.25, 0.5, 0.75)  # where a search may prune, and where Ray sends a run's folder back
POLL_SECONDS = 1
RANKS = {"finished": 0, "pruned": 1, "failed": 2, "waiting": 3}


class Sweep:
    def __init__(self, file: SweepFile, folder: Path, console: Console) -> None:
        self.file, self.folder, self.console, self.settings = file, folder, console, file.settings
        self._stopping = threading.Event()
        self._failures: list[Exception] = []
        self._aliases: dict[str, str] = {}  # what newer runs of this folder call a metric

    def run(self) -> list[Trial]:
        """Run the trials, print their ranking, and return them, the best first."""
        trials, say = self._run_trials(), self.console.say
        say("\n".join(["", *table(trials, self.settings.metric)]))
        if self.file.aids:
            say(f"These scores come {describe_aids(sorted(self.file.aids))}.")
        if trials[0].status == "finished":
            best = self.folder / "best.toml"
            trust = " --trust-code" if self.file.code.trust_all else ""
            say(f"The best settings are in {best}. Next:")
            say(f"  outrider report {shlex.quote(str(self.folder))}{trust}")
            say(f"  outrider train --config {shlex.quote(str(best))}{trust}")
        elif trials[-1].status != "waiting":  # or else it was interrupted
            raise RunError(f"no trial finished. The first failed because {trials[0].reason}")
        return trials

    def _run_trials(self) -> list[Trial]:
        if not self.settings.ray and (obstacle := obstacle_to_sending(self.file.code)):
            raise UsageError(
                f"a sweep's runs cannot start in subprocesses: {obstacle}. Use --ray, or run the"
                " sweep on Linux (WSL will do) or macOS."
            )
        with locked(self.folder, "--out"), reporting_full_disk(self.folder):
            self._open_folder()
            kind = OptunaSampler if self.file.is_search else GridSampler
            sampler = kind(self.file, self.folder)
            self._record(sampler.known)
            total, seeds = sampler.total, len(self.settings.seeds) or 1
            jobs, cpus, ray = self.settings.jobs, self.file.cpus_a_run(), self.settings.ray
            executor: Executor = (
                RayExecutor(ray, jobs, cpus) if ray else LocalExecutor(jobs, total * seeds, cpus)
            )
            self.console.say(f"{total} trials of {seeds} seeds, {executor.jobs} runs at a time.")
            count = math.ceil(executor.jobs / seeds) if self.file.is_search else executor.jobs
            with returning_on_interrupt(), ExitStack() as stack:
                runs = stack.enter_context(ThreadPoolExecutor(executor.jobs))
                drivers = stack.enter_context(ThreadPoolExecutor(executor.jobs))
                stack.callback(executor.close)
                stack.callback(self._stopping.set)
                advance = stack.enter_context(self.console.bar("Sweep"))
                busy = {drivers.submit(self._drive, sampler, executor, runs) for _ in range(count)}
                while busy:
                    finished, busy = wait(busy, POLL_SECONDS, "FIRST_EXCEPTION")
                    done = sum(trial.status != "waiting" for trial in sampler.known)
                    advance(done, total, f"{done} of {total} trials")
                    for future in finished:
                        future.result()
            ranked = sorted(sampler.known, key=self._rank)
            self._record(ranked)
            if ranked[0].status == "finished":
                best = nest({"format": FORMAT, **self.file.settings_at(ranked[0].point)})
                write_atomically(self.folder / "best.toml", tomli_w.dumps(best).encode())
            elif self._failures and all(isinstance(error, UsageError) for error in self._failures):
                raise self._failures[0]
            return ranked

    def _drive(self, sampler: Sampler, executor: Executor, runs: ThreadPoolExecutor) -> None:
        """Train one trial after another, until the sampler has no more."""
        while not self._stopping.is_set() and (trial := sampler.ask()):
            try:
                status = self._train(trial, sampler, executor, runs)
            except (RunError, UsageError) as error:
                self._failures.append(error)
                status, trial.scores, trial.reason = "failed", [], str(error)
            if self._stopping.is_set():
                trial.reason = ""  # its runs were only stopped
                return
            trial.status = status
            sampler.tell(trial, fmean(trial.scores) if trial.scores else None)
            self.console.say(f"{trial.name} {status}: {trial.reason or _score(trial)}")

    def _train(
        self, trial: Trial, sampler: Sampler, executor: Executor, runs: ThreadPoolExecutor
    ) -> str:
        """Train a trial's seeds, stage by stage if it may be pruned, and return its status."""
        settings = self.file.settings_at(trial.point)
        prunes = self.file.is_search and self.settings.prune
        seeds = self.settings.seeds or [merge([Layer.of(settings, "the sweep")]).run.seed]
        folders = {seed: self.folder / trial.name / f"seed-{seed}" for seed in seeds}
        for stage, until in enumerate((*STAGES, 1) if prunes or self.settings.ray else (1,)):
            started = [
                runs.submit(
                    executor.train, {**settings, "run.seed": seed}, self.file.code, path, until
                )
                for seed, path in folders.items()
                if not _has_reached(RunDirectory(path), until)
            ]
            for future in wait(started).done:
                future.result()
            scores = [self._score_of(folder, is_final=until == 1) for folder in folders.values()]
            trial.scores = [score for score in scores if score is not None]
            if prunes and until < 1 and trial.scores:  # noqa: SIM102
                if sampler.should_prune(trial, stage, fmean(trial.scores)):
                    return "pruned"
        return "finished"

    def _score_of(self, folder: Path, is_final: bool) -> float | None:
        metric, rows = self.settings.metric, read_rows(RunDirectory(folder).metrics)
        if metric == "episode/return_mean" and any("eval/rating" in row for row in rows):
            metric = "eval/return_mean"  # in self-play one side's gain is another's loss
        names = metric, self._aliases.get(metric, metric)
        score = next((float(row[k]) for row in reversed(rows) for k in names if k in row), None)
        if score is None and is_final:
            hint = suggest(metric, rows[-1] if rows else ())
            raise UsageError(f"the run never logged the metric {metric}.{hint}")
        return score

    def _rank(self, trial: Trial) -> tuple[int, float]:
        sign = -1 if self.settings.goal == "max" else 1
        return RANKS[trial.status], sign * fmean(trial.scores or [0])

    def _identity(self) -> State:
        """Return what the folder's runs depend on. A grid may grow, and a search go on longer."""
        identity: State = {"settings": self.file.base}
        if self.file.is_search:
            ranges = {key: span.model_dump() for key, span in self.file.ranges.items()}
            identity["search"] = ranges | self.file.choices
            identity["scoring"] = self.settings.model_dump(include={"metric", "goal", "seeds"})
        return dict(json.loads(json.dumps(identity)))

    def _record(self, trials: list[Trial]) -> None:
        record = {"format": FORMAT, "identity": self._identity(), "trials": [*map(vars, trials)]}
        record["aliases"] = self._aliases
        write_atomically(self.folder / "sweep.json", json.dumps(record, indent=1).encode())

    def _open_folder(self) -> None:
        """Read the folder's record, and refuse a folder that holds anything but this sweep."""
        if RunDirectory(self.folder).holds_run():
            raise UsageError(f"{self.folder} holds a run. Choose another --out.")
        if not (path := self.folder / "sweep.json").exists():
            return
        try:
            record = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise UsageError(f"{path} is damaged. Delete it; its runs are kept.") from None
        check_format(record.get("format"), FORMAT, path)
        if not has_trained(self.folder):
            forget_study(self.folder)
            return
        migrate_sweep(record, record["format"], self.settings.metric, self.folder / STUDY_NAME)
        self._aliases = record["aliases"]
        if record.get("identity") != self._identity():
            raise UsageError(
                f"{self.folder} holds a sweep with other settings than {self.file.path} has now."
                " Choose another --out."
            )


def table(trials: list[Trial], metric: str) -> list[str]:
    """Return the ranking, as lines of aligned columns."""
    # A trial of an earlier release may have varied a setting that is gone.
    keys = [*dict.fromkeys(key for trial in trials for key in trial.point)]
    names = [key if key in REMOVED else setting_at(key).short for key in keys]
    rows = [["rank", metric, "status", *names, "folder"]]
    for rank, trial in enumerate(trials, start=1):
        point = [trial.point.get(key, "") for key in keys]
        values = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in point]
        rows.append([str(rank), _score(trial), trial.status, *values, trial.name])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _score(trial: Trial) -> str:
    spread = f" +/- {pstdev(trial.scores):.2g}" if len(trial.scores) > 1 else ""
    return f"{fmean(trial.scores):.4g}{spread}" if trial.scores else "-"


def _has_reached(run: RunDirectory, until: float) -> bool:
    summary = run.read_summary()
    if until == 1 or not summary.get("steps") or summary["status"] == "finished":
        return summary.get("status") == "finished"
    return bool(summary["steps"] >= until * merge([Layer.from_file(run.config)]).run.total_steps)
