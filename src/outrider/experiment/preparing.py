"""Gathering what planning needs: this module reads checkpoints, and opens and probes the task."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from outrider.agent import Agent, origin_of
from outrider.callbacks import mentions_envs
from outrider.config.code import Code, references_of
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.envs.calibration import calibrated
from outrider.envs.finding import on_gymnasium
from outrider.envs.normalizers import refuse_normalizers
from outrider.envs.opening import choose_processes
from outrider.envs.probing import probe
from outrider.envs.reward_survey import survey_reward
from outrider.envs.sides import survey
from outrider.envs.task import Task
from outrider.envs.vector_refusals import refuse_vector
from outrider.envs.vectors import prepare_vector
from outrider.errors import UsageError
from outrider.experiment.draft import Draft, draft_new, draft_resumed, with_bonus
from outrider.experiment.exploring import may_explore
from outrider.experiment.machine import Machine
from outrider.experiment.plan import Plan, make_plan
from outrider.experiment.request import Request
from outrider.experiment.resolve import with_images
from outrider.experiment.tasks import open_evaluation_task, open_task, refuse_other_spaces
from outrider.experiment.transfer import describe_changes
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console
from outrider.runs.directory import RunDirectory
from outrider.settings.values import resolved
from outrider.spaces.spaces import privileged


class Opened(NamedTuple):
    draft: Draft
    task: Task
    saved: Checkpoint | None  # that the run resumes, or that `init_from` names


class Prepared(NamedTuple):
    plan: Plan
    evaluation_task: Task | None  # if it is not training's
    source: Checkpoint | None  # that `init_from` names, for a new run


def prepare(
    request: Request,
    directory: RunDirectory | None,
    checkpoint: Checkpoint | None,
    stack: ExitStack,
    console: Console,
) -> Prepared:
    """Plan a new run, or one that resumes from `checkpoint`. `stack` closes its tasks."""
    machine, code = Machine.here(), request.code
    if directory and checkpoint:
        draft, task, saved = open_resumed(request, directory, checkpoint, machine, stack)
    else:
        draft, task, saved = open_new(request, stack, console)

    # Probing can take seconds, so settings that cannot work are refused before it.
    unprobed = make_plan(draft, task, machine, code)
    config, task = unprobed.config, unprobed.task
    for key, reference in references_of(config).items():  # before any other rank hears of them
        code.authorize(key, reference)
    if checkpoint:
        refuse_other_spaces(checkpoint.spaces, task)
    source = None if checkpoint else saved
    changes = describe_changes(source.spaces, task.spaces(), config) if source else ""
    evaluation_task = open_evaluation_task(config, task, code, stack)

    # A stored run must resume even if the refusals below would apply to it.
    for opened in filter(None, () if checkpoint else (task, evaluation_task)):
        refuse_vector(opened)
    task = prepare_vector(task, console.warn, checkpoint.simulators if checkpoint else None)
    num_envs = config.rollout.num_envs
    # Scouting restores environments in this process.
    task, warnings = probe(task, num_envs, may_isolate=not config.scout.steps)
    # The next two steps play the task. Before the probe, that could hide state that copies share.
    for opened in filter(None, () if checkpoint else (task, evaluation_task)):
        refuse_normalizers(opened)
    draft = settle_bonus(draft, task, console)
    processes = choose_processes(task, num_envs, resolved(config.run.threads))

    for_workers = code.without("callbacks").without("eval_env")
    plan = make_plan(
        draft, task, machine, for_workers, processes, [*warnings, *filter(None, [changes])]
    )
    return Prepared(plan, evaluation_task, source)


def open_new(request: Request, stack: ExitStack, console: Console) -> Opened:
    """Open a new run's task, and read any checkpoint that `init_from` names."""
    asked, source = merge(request.layers), None
    if asked.preset:
        asked = merge([Layer.from_preset(asked.preset), *request.layers])
    task = open_task(asked, request.code, request.layers)
    stack.callback(task.close)
    task = _with_env_objects(task, asked, request.code)
    if request.source is not None:
        if not isinstance(request.source, Agent):
            raise UsageError("init_from takes Outrider's agents. See outrider.import_agent.")
        path, source, code = origin_of(request.source)
        request.recall_callables(path, only="encoder", more=code.given)
    elif asked.run.init_from:
        path = Path(asked.run.init_from)
        source = RunDirectory(path).read_checkpoint("latest", console.warn)
        request.recall_callables(path, only="encoder")
    inherited = source.settings if source else None
    if (
        source
        and (was := source.spaces).critic_keys == privileged(was.observation)
        and not was.keys
    ):
        inherited = source.settings | {"env.critic_keys": "auto"}  # such a part may come or go
    game = survey(task, asked.agents.sides) if task.agents else None
    draft = draft_new(request.layers, task, asked, inherited, game)
    if source:
        return Opened(draft, _read_as(source, task, draft.config), source)
    task = with_images(draft.config, task.with_settings(draft.config.env))
    with console.bar("Trying scales of action", if_slow=True) as report:
        return Opened(draft, calibrated(task, report, console.warn), None)


def settle_bonus(draft: Draft, task: Task, console: Console) -> Draft:
    """Replace `--bonus auto` with a bonus or with none, by the rewards of random play."""
    if draft.config.bonus.name != "auto":
        return draft
    if not may_explore(draft.config, task):
        return with_bonus(draft, None)
    with console.bar("Looking for reward", if_slow=True) as report:
        return with_bonus(draft, survey_reward(task, report, console.warn))


def open_resumed(
    request: Request,
    directory: RunDirectory,
    checkpoint: Checkpoint,
    machine: Machine,
    stack: ExitStack,
) -> Opened:
    """Open the task of a run that resumes."""
    if not checkpoint.runner:
        raise UsageError(f"{directory.path} is a published agent. Train on with --init-from.")
    stored = [Layer.from_checkpoint(checkpoint.settings)]
    if directory.config.exists():
        stored.append(Layer.from_file(directory.config))
    draft = draft_resumed(stored, request.layers, checkpoint.step, machine, directory.path)
    task = open_task(config := draft.config, request.code)
    stack.callback(task.close)
    if task.size not in (None, config.rollout.num_envs):
        raise UsageError(
            f"the run has {config.rollout.num_envs} environments, but {config.env.id} now has"
            f" {task.size}. Make it as before, or start a new run with --init-from."
        )
    return Opened(draft, _read_as(checkpoint, task, config), checkpoint)


def _with_env_objects(task: Task, asked: Config, code: Code) -> Task:
    """Move the task to Gymnasium if scouting or a callback needs what its back end hides."""
    if asked.scout.steps and not (task.capabilities.has_env_objects or task.size):
        if asked.env.backend != "auto":
            raise UsageError("--scout restores states on Gymnasium alone. Use --backend auto.")
        return on_gymnasium(task)
    if task.capabilities.has_attributes:
        return task
    callbacks = code.get_all("callbacks", asked.run.callbacks)
    if asked.env.backend == "auto" and any(map(mentions_envs, callbacks)):
        with suppress(UsageError):  # if only EnvPool has the task, training.envs says so when used
            return on_gymnasium(task)
    return task


def _read_as(saved: Checkpoint, task: Task, config: Config) -> Task:
    """Read observations as the saved agent did."""
    task = task.with_settings(config.env)
    if config.env.image_layout != saved.settings["env.image_layout"]:
        refuse_other_spaces(saved.spaces, task)
    return task.read_as(saved.spaces)
