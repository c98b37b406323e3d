"""From a request to a running loop, for a new run or a resumed one."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from signal import SIGTERM
from typing import Literal

from outrider.callbacks.base import Watcher
from outrider.callbacks.hooks import Hooks
from outrider.config.layers import Layer
from outrider.config.relevance import to_toml
from outrider.envs.finding import notices_of_id
from outrider.envs.normalizers import refuse_normalizers
from outrider.envs.opening import choose_processes
from outrider.envs.probing import probe
from outrider.envs.vector_refusals import refuse_vector
from outrider.envs.vectors import prepare_vector
from outrider.errors import UsageError
from outrider.evaluation.periodic import Recorders
from outrider.experiment.build import build_callbacks
from outrider.experiment.evaluating import (
    evaluate_after_training,
    obstacle_to_lending,
    periodic_evaluation,
)
from outrider.experiment.plan import Plan, evaluation_task, plan_new, plan_resumed
from outrider.experiment.request import Request
from outrider.experiment.runner import Runner
from outrider.experiment.starting import demonstrations_for, learn_from, start_from, warm_up
from outrider.experiment.workers import doubt_about_workers, follow_rank_zero, open_workers
from outrider.parallel.synchronous import Leader
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console, describe_aids
from outrider.runs.directory import Run, RunDirectory
from outrider.runs.leftovers import clear_leftovers
from outrider.runs.tracker import import_wandb
from outrider.settings.values import resolved
from outrider.spaces.notices import notices
from outrider.system.atomic import as_path, reporting_full_disk, write_atomically
from outrider.system.notebooks import returning_on_interrupt
from outrider.system.ranks import RankInfo, torchrun_rank
from outrider.system.signals import deferred_signals
from outrider.types import PathLike


def launch(
    request: Request,
    run_dir: PathLike | None,
    mode: Literal["new", "auto", "resume"],
    watchers: Sequence[Watcher],
    console: Console,
    recorders: Recorders,
) -> Run:
    if (own := torchrun_rank()) and own.rank:
        return _follow(own, request)
    directory = None if run_dir is None else RunDirectory(as_path(run_dir))
    with ExitStack() as stack:
        stack.callback(request.code.keep_identities)
        checkpoint = _latest(directory, mode, request, stack, console) if directory else None
        if directory and checkpoint:
            plan, source = plan_resumed(request, directory, checkpoint, console), None
        else:
            plan, source = plan_new(request, console)
        stack.callback(plan.task.close)
        config, callbacks = plan.config, build_callbacks(plan.config, plan.code)
        if other_task := evaluation_task(plan):
            stack.callback(other_task.close)
        plan.code = plan.code.without("callbacks").without("eval_env")  # no worker needs them
        for task in () if checkpoint else filter(None, (plan.task, other_task)):
            refuse_normalizers(task)  # a stored run with one must still resume
            refuse_vector(task)
        prepare_vector(plan.task, console.warn, checkpoint.simulators if checkpoint else None)
        may_isolate = not config.scout.steps  # scouting restores environments in this process
        plan.task, cautions = probe(plan.task, config.rollout.num_envs, may_isolate)
        obstacle = obstacle_to_lending(plan, cautions, callbacks)
        directory = directory or RunDirectory.named_after(config)
        threads = resolved(config.run.threads)
        plan.processes = choose_processes(plan.task, config.rollout.num_envs, threads)
        if config.wandb.enabled:
            import_wandb()

        trainer, learner = stack.enter_context(open_workers(plan, console))
        if source:
            start_from(trainer, source.trainer, config)
        demonstrations = [] if checkpoint else demonstrations_for(trainer, config, console)
        evaluate = periodic_evaluation(
            plan, trainer, other_task, obstacle, directory, console, lambda: runner, recorders
        )
        origin = directory.path.absolute(), plan.code
        hooks = Hooks(callbacks, config, trainer, learner, origin, console.warn)
        runner: Runner = Runner(config, trainer, learner, evaluate, hooks, directory, console)

        # Only now that the settings are known to work is anything written.
        if checkpoint is None:
            stack.enter_context(directory.held())
            if directory.has_trained():
                _refuse_occupied(directory)  # another process was quicker
        clear_leftovers(directory)
        request.keep_callables(directory.path)
        console.log_to(directory.console, directory.is_lost)
        with reporting_full_disk(directory.path):
            write_atomically(directory.config, to_toml(config, plan.task).encode())
        _announce(plan, console)
        for caution in cautions:
            console.warn(caution)
        console.say(f"{'Resuming' if checkpoint else 'Writing to'} {directory.path}")
        earlier = directory.read_summary() if checkpoint else {}
        with runner.recording_failure():
            if checkpoint:
                runner.restore(checkpoint)
            else:
                warm_up(trainer, config, plan.processes, console, network_too=source is None)
                learn_from(demonstrations, trainer, console)
                runner.begin()
        with returning_on_interrupt():
            runner.run(watchers)
            evaluate_after_training(evaluate, directory, earlier)
        run = Run(directory.path, directory.read_summary())
        if isinstance(learner, Leader):
            learner.dismiss(run)
    return run


def _latest(
    directory: RunDirectory, mode: str, request: Request, stack: ExitStack, console: Console
) -> Checkpoint | None:
    """The checkpoint to go on from, if the run is not to start afresh."""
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


def _follow(own: RankInfo, request: Request) -> Run:
    """Under torchrun, every rank but 0. It reads no run directory and writes none."""
    code = replace(request.code, trust_all=True)  # rank 0 has vetted the code that it names
    with deferred_signals() as signals:
        run: Run | None = follow_rank_zero(own, code, None, signals)
    if run is None:  # a signal reached another rank
        raise SystemExit(128 + SIGTERM)
    return run


def _announce(plan: Plan, console: Console) -> None:
    config, spaces, where = plan.config, plan.task.spaces(), plan.task.backend
    where = "one vector" if plan.task.capabilities.is_vector else where
    bonus = "" if config.bonus.name == "none" else f" with the bonus {config.bonus.name}"
    where += f", in {plan.processes} subprocesses" if plan.processes else ""
    workers = f"{config.parallel.workers} {config.parallel.mode} workers, each with "
    console.say(
        f"{config.algo.upper()}{bonus} on {config.env.id}, from the preset {config.preset}.\n"
        f"{'' if config.parallel.is_alone else workers}{config.rollout.num_envs} environments"
        f" ({where}), {config.network.encoder} encoder on {config.run.device},"
        f" {config.run.total_steps:,} steps."
    )
    if caution := doubt_about_workers(config):
        console.warn(caution)
    if config.aids:
        console.say(f"Its scores come {describe_aids(config.aids)}, and are marked so.")
    for text in notices_of_id(plan.task):
        console.say(text)
    for notice in notices(spaces):
        (console.warn if notice.is_warning else console.say)(notice.text)
