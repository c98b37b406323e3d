"""Opening the tasks that a config names: the one for training, and any other for evaluation."""

from collections.abc import Sequence
from contextlib import ExitStack

from outrider.config.code import Code
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.envs.families.base import Family
from outrider.envs.finding import find_task
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.spaces.spaces import Spaces
from outrider.system.references import Instance
from outrider.types import Values


def open_task(config: Config, code: Code, layers: Sequence[Layer] | None = None) -> Task:
    """Look up the config's environment. `layers` are a new run's, which has no preset yet."""

    def num_envs(family: Family) -> int:
        if layers is None:
            return config.rollout.num_envs
        return merge([Layer.from_preset(config.preset or family.preset), *layers]).rollout.num_envs

    code.authorize("env", config.env.id)
    wrappers = code.get_all("wrappers", config.env.wrappers)
    return find_task(config.env, code.given.get("env"), num_envs, wrappers)


def open_evaluation_task(
    config: Config, training: Task, code: Code, stack: ExitStack
) -> Task | None:
    """Open the task of `eval.env` and `eval.env_kwargs`, if there is one. `stack` closes it."""
    env, asked = config.env, config.eval
    if not (asked.every and (asked.env or asked.env_kwargs)):
        return None
    changes: Values = {"kwargs": env.kwargs | asked.env_kwargs}
    if asked.env:
        changes = {"id": asked.env, "kwargs": asked.env_kwargs, "max_episode_steps": None}
    if asked.env or env.backend == "envpool":
        changes["backend"] = "auto"
    factory = code.given.get("eval_env" if asked.env else "env")
    try:
        if isinstance(factory, Instance) and factory == code.given.get("env"):
            raise UsageError("training's environment is already made. Give another as eval_env.")
        settings, count = env.model_copy(update=changes), config.rollout.num_envs
        task = find_task(settings, factory, lambda _: count, training.family.wrappers)
        stack.callback(task.close)
        task = played_by(training.spaces(), task)
    except UsageError as error:
        raise UsageError(f"cannot evaluate on --eval.env and --eval.env-kwargs: {error}") from None
    if task.limit or task.family.ends_itself or not task.capabilities.can_truncate:
        return task
    return task.with_limit(env.max_episode_steps)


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
