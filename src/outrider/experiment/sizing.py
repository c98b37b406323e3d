"""Fitting a run's settings to the user's sizes, and to a vector or instance that they made."""

from collections.abc import Callable, Sequence

from outrider.config.keys import replace
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.envs.vectors import MANY
from outrider.errors import UsageError
from outrider.system.references import Instance

SIZE, STEPS = "rollout.num_envs", "rollout.num_steps"


def preset_for(task: Task, name: str | None, layers: Sequence[Layer]) -> Layer:
    """Where nobody asked for so few environments, each takes more steps to fill the rollout."""
    name = name or ("batched" if (task.size or 0) >= MANY else task.family.preset)
    preset = Layer.from_preset(name)
    if not task.size:
        return preset
    own, fitted = merge([preset]), {SIZE: task.size}
    if task.size < own.rollout.num_envs and not any(SIZE in each.values for each in layers):
        fitted[STEPS] = own.rollout.num_steps * (own.rollout.num_envs // task.size)
    return Layer(preset.source, preset.values | fitted)


def fit_to_size(config: Config, task: Task, warn: Callable[[str], None]) -> Config:
    if task.size and task.size != config.rollout.num_envs:
        warn(
            f"num_envs is {task.size} and not {config.rollout.num_envs}, since {config.env.id} has"
            " that many. Only a function with a parameter num_envs is given the setting."
        )
        return replace(config, {SIZE: task.size})
    return config


def refuse_second_copy(config: Config, task: Task) -> None:
    if isinstance(task.factory, Instance) and config.eval.copies == "separate":
        raise UsageError(
            "--eval.copies separate needs a second environment, but this is an instance. Pass a"
            " function that makes one."
        )
