"""The adapter for a user's vector: its task, its environments, and what a run says about it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any

from gymnasium.vector import AutoresetMode

from outrider.envs.autoreset import settle_mode
from outrider.envs.families.base import Family
from outrider.envs.guard import watchdog_for
from outrider.envs.making import Factory, Sized, construct
from outrider.envs.simulator import Simulator
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.envs.vector_backend import UserVectorEnv, VectorBackend
from outrider.errors import UsageError
from outrider.spaces.reading import part_of
from outrider.system.references import Instance
from outrider.system.seeds import Seeds
from outrider.types import State

MANY = 256  # environments, from which on the preset `batched` suits a vector


def describe_vector(env: Any, family: Family, factory: Factory | None, seed: int) -> Task:
    """Return the task of a vector that has just been made. The task keeps it until `close`."""
    is_instance = isinstance(factory, Instance)
    simulator = Simulator(env, partial(construct, family, factory), is_instance, seed)
    simulator.reward_weights = family.settings.reward_weights
    if family.settings.max_episode_steps and not simulator.can_reset_some:
        simulator.close()
        raise UsageError(
            f"{family.id} is a vector that resets its own environments, so --max-episode-steps"
            " cannot cut their episodes. Give the simulator a limit of its own."
        )
    spaces = simulator.observation_space, simulator.action_space, simulator.masked
    return Task(
        family,
        factory,
        "gymnasium",
        *spaces,
        is_users=True,
        capabilities=simulator.capabilities(),
        simulator=simulator,
    )


def prepare_vector(task: Task, warn: Callable[[str], None], saved: State | None = None) -> Task:
    """Return the task with its vector's autoreset mode settled, and its warnings sent to `warn`.

    Where random play cannot tell the mode, it is taken from the back end's `saved` state.
    """
    if simulator := task.simulator:
        settle_mode(task)
        if simulator.doubt and saved:
            simulator.mode = AutoresetMode(saved["autoreset_mode"])
        simulator.warn = cache(warn)
        return replace(task, capabilities=simulator.capabilities())
    return task


def open_vector(task: Task, simulator: Simulator, seeds: Seeds) -> VectorEnv:
    """Return the environments of a user's vector, which stay on their device where they can."""
    if obstacle_to_tensors(task):
        return UserVectorEnv(task, VectorBackend(task, simulator, seeds))
    from outrider.envs.tensors import TensorEnv  # it imports torch

    return TensorEnv(task, VectorBackend(task, simulator, seeds))


def with_second_vector(task: Task) -> Task:
    """Return the task with a vector of its own, if it has one at all. The caller closes it."""
    if task.simulator is None:
        return task
    with closing(watchdog_for(task.settings)) as watchdog, watchdog.starting():
        return replace(task, simulator=task.simulator.second())


def notices_of_vector(task: Task) -> Iterator[str]:
    if (simulator := task.simulator) is None:
        return
    settle_mode(task)
    if simulator.mode is not simulator.declared and not simulator.doubt:
        claim = f", and not {simulator.declared.name} as it declares" if simulator.declared else ""
        yield f"Random play shows that the vector's autoreset mode is {simulator.mode.name}{claim}."
    if simulator.has_inactive_rows:
        yield (
            "The vector has next-step autoreset, which spends a step on each reset. Those steps are"
            " left out, and so are a few of the other environments', which do not count; SAME_STEP"
            " wastes none."
        )
    if simulator.device and (obstacle := obstacle_to_tensors(task)):
        yield f"The simulator's tensors go through the host at each step, since {obstacle}."
    elif simulator.device:
        yield f"Observations and actions stay on {simulator.device}."
    if simulator.device and simulator.size < MANY and isinstance(task.factory, Sized):
        yield f"It has {simulator.size} environments. For thousands, use --preset batched."


def obstacle_to_tensors(task: Task) -> str | None:
    """Return why a simulator cannot be stepped on its device alone, once its mode is settled."""
    settle_mode(task)
    simulator, spaces = task.simulator, task.spaces()
    if not (simulator and simulator.device):
        return "it gives arrays"
    if simulator.mode is not AutoresetMode.SAME_STEP or task.settings.max_episode_steps:
        return "it does not reset in the same step"
    if spaces.masked:
        return "it has action masks"
    for field in spaces.frames:
        dtype = part_of(simulator.dtypes, field)
        is_exact = {
            "float32": dtype is not None and field.offset is None,
            "uint8": dtype in ("torch.uint8", "torch.bool"),
            "int32": "int" in str(dtype) and field.kind == "category" and not field.starts,
        }
        if not is_exact.get(field.dtype.name):
            return f"{field.title} has to be converted"
    return None
