"""From a request to a resolved config and its task, for a new run or a resumed one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from outrider.callbacks.base import reaches_into_envs
from outrider.config.code import Code, code_key, references_of
from outrider.config.keys import defaults_with, has, replace, values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import refuse_ignored, unmet_needs
from outrider.config.schema import Config
from outrider.envs.calibration import calibrated
from outrider.envs.changes import NO_ATTRIBUTES
from outrider.envs.families.base import Family
from outrider.envs.finding import find_task, on_gymnasium
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.experiment.request import Request
from outrider.experiment.resolve import resolve, with_images
from outrider.experiment.resources import refuse_too_large
from outrider.experiment.sizing import fit_to_size, preset_for, refuse_second_copy
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console
from outrider.runs.directory import RunDirectory
from outrider.settings.traits import Trait
from outrider.spaces.spaces import Spaces
from outrider.system.devices import choose_device, is_present, kind_of
from outrider.system.ranks import torchrun_rank
from outrider.system.references import UNNAMED, Instance
from outrider.types import Values


@dataclass
class Plan:
    """All that a worker needs to build its trainer."""

    config: Config
    task: Task
    code: Code
    processes: int = 0  # that step its environments


def plan_new(request: Request, console: Console) -> tuple[Plan, Checkpoint | None]:
    """Also gives the checkpoint that `init_from` names."""
    asked = merge(request.layers)
    if asked.preset:
        asked = merge([Layer.from_preset(asked.preset), *request.layers])
    task = _for_callbacks(open_task(asked, request.code, request.layers), asked, request.code)
    with _closing_on_error(task):
        task = _for_scouting(task, asked, request.code)
        return _plan_for(task, asked, request, console)


def _plan_for(
    task: Task, asked: Config, request: Request, console: Console
) -> tuple[Plan, Checkpoint | None]:
    name = asked.preset or (task.family.scouting_preset if asked.scout.steps else None)
    preset, source = preset_for(task, name, request.layers), None
    if asked.run.init_from:
        path = Path(asked.run.init_from)
        source = RunDirectory(path).read_checkpoint("latest", console.warn)
        request.recall_callables(path, only="encoder")
        stored = Layer.from_checkpoint(source.settings).values
        inherited = {k: v for k, v in stored.items() if has(k, Trait.INHERITED)}
        inherited["run.inherited_aids"] = merge([Layer.from_checkpoint(source.settings)]).aids
        inherited["policy.initial_std"] = "auto"
        preset = Layer(preset.source, preset.values | inherited)
    layers = [preset, *request.layers]
    config = replace(merge(layers), {"preset": preset.values["preset"]})
    config = fit_to_size(config, task, console.warn)
    return _finish(config, task, request.code, layers, source), source


def _for_callbacks(task: Task, asked: Config, code: Code) -> Task:
    callbacks = code.get_all("callbacks", asked.run.callbacks)
    if not any(map(reaches_into_envs, callbacks)):
        return task
    return _off_envpool(task, asked, f"a callback uses training.envs, but {NO_ATTRIBUTES}")


def _for_scouting(task: Task, asked: Config, code: Code) -> Task:
    if not asked.scout.steps:
        return task
    if any(map(reaches_into_envs, code.get_all("callbacks", asked.run.callbacks))):
        raise UsageError("--scout would undo what a callback does to training.envs. Leave one out.")
    return _off_envpool(
        task, asked, "--scout restores states, and EnvPool has none. Use --backend auto."
    )


def _off_envpool(task: Task, asked: Config, refusal: str) -> Task:
    if task.capabilities.has_attributes:
        return task
    if asked.env.backend == "envpool":
        raise UsageError(refusal)
    return on_gymnasium(task)


def plan_resumed(
    request: Request, directory: RunDirectory, checkpoint: Checkpoint, console: Console
) -> Plan:
    if not checkpoint.runner:
        raise UsageError(f"{directory.path} is a published agent. Train on with --init-from.")
    saved = Layer.from_checkpoint(checkpoint.settings)
    on_disk = [Layer.from_file(directory.config)] if directory.config.exists() else []
    layers = [saved, *on_disk, *request.layers]
    before, asked = values_of(merge([saved])), merge(layers)
    for key, value in values_of(asked).items():
        is_given_again = code_key(key) and _stands_in(value, before[key])
        if value == before[key] or has(key, Trait.CHANGEABLE) or is_given_again:
            continue
        has_shrunk = key.endswith(".minibatch_size") and before[key] == asked.rollout_size
        if value == "auto" or (has_shrunk and value > before[key]):  # as the run began
            asked = replace(asked, {key: before[key]})
            layers = [saved, *(layer.without(key, asked.algo) for layer in layers[1:])]
        elif key not in unmet_needs(merge([saved])):
            source = next(e.source for e in reversed(layers) if key in e.for_algorithm(asked.algo))
            raise UsageError(
                f"{key} is {value!r} in {source}, but the run in {directory.path} has"
                f" {before[key]!r}. Leave it as it was, or start a new run with --init-from."
            )
    asked = _with_budget(asked, before["run.total_steps"], checkpoint.step, console)
    own, was = {key for layer in request.layers for key in layer.values}, before["run.device"]
    if asked.run.device == was and "run.device" not in own and not is_present(was):
        asked = replace(asked, {"run.device": choose_device("auto")})
        console.warn(f"the run was on {was}, which is not here. Going on with {asked.run.device}.")
    anew: Values = {}  # what was chosen for other hardware
    if kind_of(choose_device(asked.run.device)) != kind_of(was):
        anew = defaults_with(Trait.HARDWARE)
    if rank := torchrun_rank():
        anew["parallel.workers"] = rank.size
    if (rank.size if rank else asked.parallel.workers) != before["parallel.workers"]:
        anew["run.threads"] = "auto"
    asked = replace(asked, {key: value for key, value in anew.items() if key not in own})
    with _closing_on_error(task := open_task(asked, request.code)):
        if task.size not in (None, had := asked.rollout.num_envs):
            raise UsageError(
                f"the run has {had} environments, but {asked.env.id} now has {task.size}. Make it"
                " as before, or start a new run with --init-from."
            )
        return _finish(
            asked, _for_scouting(task, asked, request.code), request.code, layers, checkpoint
        )


@contextmanager
def _closing_on_error(task: Task) -> Iterator[None]:
    try:
        yield
    except BaseException:
        task.close()
        raise


def _stands_in(given: Any, saved: Any) -> bool:
    """Whether it differs only where the run had an object that its config cannot name."""
    if isinstance(saved, tuple):
        return len(given) == len(saved) and all(map(_stands_in, given, saved))
    return bool(given == saved) or str(saved).startswith(UNNAMED)


def _with_budget(asked: Config, budget: int, step: int, console: Console) -> Config:
    """A smaller budget may be a job's first line, run again after the run was extended."""
    total = asked.run.total_steps
    if total >= budget:
        return asked
    if total > step:
        console.warn(
            f"the budget falls from {budget:,} steps to {total:,}, so a schedule that has an end"
            " reaches it sooner."
        )
        return asked
    if step < budget:
        raise UsageError(
            f"the run is at step {step:,} of {budget:,}, so --total-steps {total:,} would only"
            " lower its budget. Leave it out, or give the steps to reach in all."
        )
    console.warn(f"the run is already past step {total:,}, and keeps its budget of {budget:,}.")
    return replace(asked, {"run.total_steps": budget})


def open_task(config: Config, code: Code, layers: list[Layer] | None = None) -> Task:
    """`layers` are a new run's, whose preset is yet to be laid beneath them."""

    def num_envs(family: Family) -> int:
        if layers is None:
            return config.rollout.num_envs
        return merge([Layer.from_preset(config.preset or family.preset), *layers]).rollout.num_envs

    code.authorize("env", config.env.id)
    wrappers = code.get_all("wrappers", config.env.wrappers)
    return find_task(config.env, code.given.get("env"), num_envs, wrappers)


def evaluation_task(plan: Plan) -> Task | None:
    """What is evaluated during training, if it is not training's own task."""
    own, asked, given = plan.config.env, plan.config.eval, plan.code.given
    if not (asked.every and (asked.env or asked.env_kwargs)):
        return None
    changes: Values = {"kwargs": own.kwargs | asked.env_kwargs}
    if asked.env:
        changes = {"id": asked.env, "kwargs": asked.env_kwargs, "max_episode_steps": None}
    if asked.env or own.backend == "envpool":
        changes["backend"] = "auto"
    factory = given.get("eval_env" if asked.env else "env")
    try:
        if isinstance(factory, Instance) and factory == given.get("env"):
            raise UsageError("training's environment is already made. Give another as eval_env.")
        settings, count = own.model_copy(update=changes), plan.config.rollout.num_envs
        task = find_task(settings, factory, lambda _: count, plan.task.family.wrappers)
        with _closing_on_error(task):
            task = played_by(plan.task.spaces(), task)
    except UsageError as error:
        raise UsageError(f"cannot evaluate on --eval.env and --eval.env-kwargs: {error}") from None
    if task.limit or task.family.ends_itself or not task.capabilities.can_truncate:
        return task
    return task.with_limit(own.max_episode_steps)


def played_by(saved: Spaces, task: Task) -> Task:
    """Return the task as an agent with these spaces reads it. Raise if it cannot play there."""
    refuse_other_spaces(saved, task := task.read_as(saved))
    return task


def refuse_other_spaces(saved: Spaces, task: Task) -> None:
    found = task.spaces()
    if found.signature() != saved.signature():
        raise UsageError(
            f"{task.settings.id} has other spaces than the saved agent: {found.describe()} against"
            f" {saved.describe()}. Choose an environment with the same spaces."
        )


def _finish(
    config: Config, task: Task, code: Code, layers: list[Layer], weights: Checkpoint | None
) -> Plan:
    task = task.with_settings(config.env)
    if weights and config.env.image_layout != weights.settings["env.image_layout"]:
        refuse_other_spaces(weights.spaces, task)
    task = task.read_as(weights.spaces) if weights else calibrated(with_images(config, task))
    config = resolve(config, task)
    task = task.with_settings(config.env)
    refuse_ignored(config, layers, task)
    refuse_second_copy(config, task)
    refuse_too_large(config, task)
    for key, reference in references_of(config).items():  # before any other rank hears of them
        code.authorize(key, reference)
    if weights:
        refuse_other_spaces(weights.spaces, task)
    return Plan(config, task, code)
