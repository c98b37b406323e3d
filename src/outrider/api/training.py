"""Starting and resuming runs."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from signal import SIGTERM
from typing import Any

from outrider.api.plan import Plan, open_task, plan_new, plan_resumed
from outrider.api.request import PathLike, Request, as_path
from outrider.build.evaluator import periodic_evaluation
from outrider.build.training import start_from, warm_up
from outrider.build.workers import Job, follow_rank_zero, open_workers
from outrider.config.layers import Layer
from outrider.config.settings import Config
from outrider.config.values import resolved
from outrider.core.errors import UsageError
from outrider.core.launcher import Place, launched_place
from outrider.core.types import State
from outrider.envs.opening import choose_processes
from outrider.parallel.synchronous import Leader
from outrider.runner import Callback, Runner
from outrider.runs.atomic import reporting_full_disk, write_atomically
from outrider.runs.directory import RunDirectory, locked
from outrider.runs.signals import deferred_signals
from outrider.runs.tracker import import_wandb
from outrider.runs.view import View


@dataclass(frozen=True)
class Run:
    """A run on disk. It can be passed wherever a run's path can."""

    dir: Path
    summary: dict[str, Any]
    """summary.json, as it was when training ended."""

    def __fspath__(self) -> str:
        return str(self.dir)


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    config: Config | PathLike | None = None,
    run_dir: PathLike | None = None,
    resume: str | None = None,
    callback: Callback | None = None,
    trust_code: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent on `env`: an id, a reference such as `file.py:make`, or a callable.

    Args:
        config: A `Config` or a TOML file, laid over the preset.
        run_dir: Where the run goes. The default is `runs/ENV-ALGO-TIME-seedN`.
        resume: "auto" continues `run_dir` if it has a checkpoint, and starts it otherwise.
        callback: Gets each update's metrics. Returning False saves and stops.
        trust_code: Import code that a config file names, even if you have never named it.
        quiet: Print only warnings.
        settings: Short options (`total_steps=1e6`, `bonus="rnd"`, `preset="vpg"`) and sections
            (`ppo={"clip": 0.1}`). `encoder`, `bonus` and `extra_loss` also take a class.
    """
    request = Request.of(settings if env is None else {"env": env, **settings}, config, trust_code)
    return start(request, run_dir, resume, callback, View(quiet))


def resume(
    run: PathLike,
    *,
    callback: Callback | None = None,
    trust_code: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Go on from the latest checkpoint; with a larger `total_steps`, extend a finished run.

    `settings` may change when to stop, the device, evaluation, checkpoints, speed, workers and
    tracking. A run that was given a lambda or a local class needs it again, as in
    `env=lambda: MyEnv()`.
    """
    return carry_on(Request.of(settings, None, trust_code), run, callback, View(quiet))


def start(
    request: Request,
    run_dir: PathLike | None,
    resume: str | None,
    callback: Callback | None,
    view: View,
) -> Run:
    if (place := launched_place()) and place.rank:
        return _follow(place, request)
    directory = None if run_dir is None else RunDirectory(as_path(run_dir))
    if resume not in (None, "auto"):
        raise UsageError(f"--resume takes only auto. To continue a run: outrider resume {resume}")
    if resume and directory is None:
        raise UsageError("--resume auto needs --run-dir, so that it finds the same run again.")
    if resume and directory and directory.has_trained():
        return carry_on(request, directory.path, callback, view)
    if directory and not resume:
        _refuse_occupied(directory)
    plan = plan_new(request, view)
    directory = directory or RunDirectory.named_after(plan.config)
    return _execute(plan, request, directory, None, callback, view)


def carry_on(request: Request, run: PathLike, callback: Callback | None, view: View) -> Run:
    if (place := launched_place()) and place.rank:
        return _follow(place, request)
    directory = RunDirectory(as_path(run))
    request.recall_callables(directory.path)
    if directory.config.is_file() and not directory.has_trained():
        view.warn(f"{directory.path} was stopped before its first update. Starting it again.")
        request.layers.insert(0, Layer.from_file(directory.config))
        return _execute(plan_new(request, view), request, directory, None, callback, view)
    # Locked before it is read: a run that is just stopping may still write a newer checkpoint.
    with locked(directory.path, "--run-dir") if directory.checkpoints.exists() else nullcontext():
        state = directory.read_checkpoint("latest", view.warn)
        plan = plan_resumed(request, directory, state)
        return _execute(plan, request, directory, state, callback, view)


def _refuse_occupied(directory: RunDirectory) -> None:
    if directory.holds_run():
        raise UsageError(
            f"{directory.path} already holds a run. Continue it with --resume auto, or choose"
            " another --run-dir."
        )


def _execute(
    plan: Plan,
    request: Request,
    directory: RunDirectory,
    state: State | None,
    callback: Callback | None,
    view: View,
) -> Run:
    config, task = plan.config, plan.task
    processes = choose_processes(task, config.rollout.num_envs, resolved(config.run.threads))
    if config.wandb.enabled:
        import_wandb()
    with open_workers(Job(config, task, request.code, processes), view) as (trainer, learner):
        if plan.source:
            start_from(trainer, plan.source["trainer"])
        evaluate = periodic_evaluation(trainer, config, processes, directory, view)
        runner = Runner(config, trainer, learner, evaluate, directory, view)
        # Only now that the settings are known to work is anything written.
        with nullcontext() if state else locked(directory.path, "--run-dir"):
            if state is None and directory.has_trained():
                _refuse_occupied(directory)  # another process was quicker
            request.keep_callables(directory.path)
            with reporting_full_disk(directory.path):
                write_atomically(directory.config, plan.to_toml().encode())
            view.log_to(directory.console)
            _announce(plan, processes, directory, state, view)
            with runner.recording_failure():
                if state:
                    runner.restore(state)
                else:
                    warm_up(trainer, config, processes, view, network_too=plan.source is None)
                    learner.begin()
            runner.run(callback)
        run = Run(directory.path, directory.read_summary())
        if isinstance(learner, Leader):
            learner.dismiss(run)
    return run


def _follow(place: Place, request: Request) -> Run:
    """Under torchrun, every rank but 0. It reads no run directory and writes none."""
    code = replace(request.code, trust_all=True)  # rank 0 has vetted the code that it names

    def job_for(config: Config, processes: int) -> Job:
        return Job(config, open_task(config, code), code, processes)

    with deferred_signals() as signals:
        run: Run | None = follow_rank_zero(place, job_for, signals)
    if run is None:  # a signal reached another rank
        raise SystemExit(128 + SIGTERM)
    return run


def _announce(
    plan: Plan, processes: int, directory: RunDirectory, state: State | None, view: View
) -> None:
    config, task = plan.config, plan.task
    bonus = "" if config.bonus.name == "none" else f" with the bonus {config.bonus.name}"
    where = f"{task.backend}, in {processes} subprocesses" if processes else task.backend
    view.say(f"{config.algo.upper()}{bonus} on {config.env.id}, from the preset {config.preset}.")
    workers = f"{config.parallel.workers} {config.parallel.mode} workers, each with "
    view.say(
        f"{'' if config.parallel.is_alone else workers}{config.rollout.num_envs} environments"
        f" ({where}), {config.network.encoder} encoder on {config.run.device},"
        f" {config.run.total_steps:,} steps."
    )
    spaces = task.spaces()
    for field in spaces.fields:
        if field.kind == "image" and spaces.layout in ("auto", "grid"):
            view.say(
                f"Guessing that {field.name} is an image with its channels"
                f" {'last' if field.channels_last else 'first'}; --env.image-layout overrides this."
            )
    view.say(f"{'Resuming' if state else 'Writing to'} {directory.path}")
