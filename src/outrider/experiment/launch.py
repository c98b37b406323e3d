"""From a request to a finished run: prepare and plan, build, start or restore, and train."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from signal import SIGTERM
from typing import Literal

from outrider.callbacks import Hooks, Watcher
from outrider.config.code import Code
from outrider.config.layers import Layer
from outrider.config.relevance import to_toml
from outrider.errors import UsageError
from outrider.evaluation.periodic import Recorders
from outrider.experiment.build import build_callbacks
from outrider.experiment.evaluating import (
    evaluate_after_training,
    obstacle_to_lending,
    periodic_evaluation,
)
from outrider.experiment.plan import Plan
from outrider.experiment.preparing import Prepared, prepare
from outrider.experiment.request import Request
from outrider.experiment.runner import Runner
from outrider.experiment.starting import demonstrations_for, learn_from, start_from, warm_up
from outrider.experiment.transfer import weights_from
from outrider.experiment.workers import follow_rank_zero, open_workers
from outrider.parallel.synchronous import Leader
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console
from outrider.runs.directory import Run, RunDirectory
from outrider.runs.tracker import import_wandb
from outrider.system.atomic import as_path, reporting_full_disk, write_atomically
from outrider.system.machine import RankInfo, torchrun_rank
from outrider.system.signals import deferred_signals, returning_on_interrupt
from outrider.types import PathLike

Mode = Literal["new", "auto", "resume"]


def launch(
    request: Request,
    run_dir: PathLike | None,
    mode: Mode,
    watchers: Sequence[Watcher],
    console: Console,
    recorders: Recorders,
) -> Run:
    """Train a new run or resume one, until it finishes or is stopped."""
    if (place := torchrun_rank()) and place.rank:
        return _follow(place, request)
    directory = None if run_dir is None else RunDirectory(as_path(run_dir))
    with ExitStack() as stack:
        stack.callback(request.code.keep_identities)
        checkpoint = _latest(directory, mode, request, stack, console) if directory else None

        prepared = prepare(request, directory, checkpoint, stack, console)
        plan, config = prepared.plan, prepared.plan.config
        directory = directory or RunDirectory.named_after(config)

        runner = _build(prepared, request.code, directory, recorders, stack, console)
        trainer = runner.trainer
        demonstrations = [] if checkpoint else demonstrations_for(trainer, config, console)

        # Nothing is written until the settings are known to work.
        _claim(directory, plan, request, stack, console, is_new=not checkpoint)

        earlier = directory.read_summary() if checkpoint else {}
        with runner.recording_failure():
            if checkpoint:
                runner.restore(checkpoint)
            else:
                warm_up(trainer, config, plan.processes, console)
                if prepared.source:  # only now, so that a new input keeps the warm-up's statistics
                    start_from(trainer, prepared.source, config)
                learn_from(demonstrations, trainer, console)
                runner.begin()

        with returning_on_interrupt():
            runner.run(watchers)
            evaluate_after_training(runner.evaluate, directory, earlier)
        run = Run(directory.path, directory.read_summary())
        if isinstance(runner.learner, Leader):
            runner.learner.dismiss(run)
    return run


def _build(
    prepared: Prepared,
    code: Code,
    directory: RunDirectory,
    recorders: Recorders,
    stack: ExitStack,
    console: Console,
) -> Runner:
    """Make the plan's objects. `stack` closes the environments and ends the workers."""
    plan, evaluation_task, source = prepared
    config, callbacks = plan.config, build_callbacks(plan.config, code)
    obstacle = obstacle_to_lending(plan, callbacks)
    if config.wandb.enabled:
        import_wandb()
    trainer, learner = stack.enter_context(open_workers(plan, console))
    if source:
        weights_from(source, trainer.network, plan.task.spaces(), config)  # raises if unfit
    evaluate = periodic_evaluation(
        plan, trainer, evaluation_task, obstacle, directory, console, lambda: runner, recorders
    )
    hooks = Hooks(callbacks, config, trainer, learner, directory.path, plan.code, console.warn)
    runner: Runner = Runner(config, trainer, learner, evaluate, hooks, directory, console)
    return runner


def _claim(
    directory: RunDirectory,
    plan: Plan,
    request: Request,
    stack: ExitStack,
    console: Console,
    is_new: bool,
) -> None:
    """Lock the run's directory, write its config, and tell the user the plan."""
    if is_new:
        stack.enter_context(directory.held())
        if directory.has_trained():
            _refuse_occupied(directory)  # another process was quicker
    directory.clear_leftovers()
    request.keep_callables(directory.path)
    console.log_to(directory.console, directory.is_lost)
    with reporting_full_disk(directory.path):
        write_atomically(directory.config, to_toml(plan.config, plan.task).encode())
    for notice in plan.notices:
        (console.warn if notice.is_warning else console.say)(notice.text)
    console.say(f"{'Writing to' if is_new else 'Resuming'} {directory.path}")


def _latest(
    directory: RunDirectory, mode: Mode, request: Request, stack: ExitStack, console: Console
) -> Checkpoint | None:
    """Return the checkpoint to resume from, or None if the run starts afresh."""
    if directory.holds_users_config() and not directory.has_trained():
        raise UsageError(
            f"{directory.path} has a config.toml that no run wrote, and a run would replace it."
            " Give that file another name and pass it as --config, or choose another --run-dir."
        )
    if mode == "new":
        _refuse_occupied(directory)
    if mode == "new" or (mode == "auto" and not directory.has_trained()):
        return None
    request.recall_callables(directory.path)
    if directory.config.is_file() and not directory.has_trained():
        console.warn(f"{directory.path} was stopped before its first update. Starting it again.")
        request.layers.insert(0, Layer.from_file(directory.config))
        return None
    if directory.checkpoints.exists():  # a run that is just stopping may still write a newer one
        stack.enter_context(directory.held())
    return directory.read_checkpoint("latest", console.warn)


def _refuse_occupied(directory: RunDirectory) -> None:
    if directory.holds_run():
        raise UsageError(
            f"{directory.path} already holds a run. Continue it with --resume auto, or choose"
            " another --run-dir."
        )


def _follow(place: RankInfo, request: Request) -> Run:
    """Be a torchrun rank other than 0, which neither reads nor writes the run's directory."""
    code = replace(request.code, trust_all=True)  # rank 0 has vetted the code that it names
    with deferred_signals() as signals:
        run: Run | None = follow_rank_zero(place, code, None, signals)
    if run is None:  # a signal reached another rank
        raise SystemExit(128 + SIGTERM)
    return run
