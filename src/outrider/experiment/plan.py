"""A run's plan: a pure function of its settings, its environment's description and the machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from outrider.config.code import Code
from outrider.config.relevance import refuse_ignored
from outrider.config.schema import Config
from outrider.envs.finding import notices_of_id
from outrider.envs.sides import describe_sides
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.experiment.draft import Draft
from outrider.experiment.machine import Machine
from outrider.experiment.resolve import resolve
from outrider.experiment.resources import refuse_too_large
from outrider.runs.console import describe_aids
from outrider.settings.values import resolved
from outrider.spaces.notices import Notice, notices
from outrider.system.references import Instance

SECONDS_TO_EXCHANGE = 1e-3  # a small gradient, between ranks on one machine


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to build its trainer, and what the user is told at the start."""

    config: Config  # with each `auto` chosen
    task: Task
    code: Code
    processes: int = 0  # the subprocesses that step a worker's environments
    notices: Sequence[Notice] = ()


def make_plan(
    draft: Draft,
    task: Task,
    machine: Machine,
    code: Code,
    processes: int = 0,
    warnings: Sequence[str] = (),
) -> Plan:
    """Choose each `auto` setting, and refuse a run that cannot work or cannot fit.

    `processes` and `warnings` are what probing the environment found.
    """
    config = resolve(draft.config, task, machine)
    task = task.with_settings(config.env)
    refuse_ignored(config, draft.layers, task)
    if isinstance(task.factory, Instance) and config.eval.copies == "separate":
        raise UsageError(
            "--eval.copies separate needs a second environment, but this is an instance. Pass a"
            " function that makes one."
        )
    refuse_too_large(config, task, machine)
    told = [*_notices(config, task, processes), *map(Notice, draft.notes)]
    told += _unused_gpu(draft.config, config, task, machine)
    warnings = *draft.warnings, *warnings, *_slow_workers(config)
    told += [Notice(text, is_warning=True) for text in warnings]
    return Plan(config, task, code, processes, tuple(told))


def _notices(config: Config, task: Task, processes: int) -> Iterator[Notice]:
    bonus = "" if config.bonus.name == "none" else f" with the bonus {config.bonus.name}"
    workers = f"{config.parallel.workers} {config.parallel.mode} workers, each with "
    where = "one vector" if task.capabilities.is_vector else task.backend
    if processes:
        where += f", in {processes} subprocesses"
    yield Notice(
        f"{config.algo.upper()}{bonus} on {config.env.id}, from the preset {config.preset}.\n"
        f"{'' if config.parallel.is_alone else workers}{config.rollout.num_envs} environments"
        f" ({where}), {config.network.encoder} encoder on {config.run.device},"
        f" {config.run.total_steps:,} steps."
    )
    if task.agents:
        yield Notice(describe_sides(task.agents.names, resolved(config.agents.sides)))
    if config.aids:
        yield Notice(f"Its scores come {describe_aids(config.aids)}, and are marked so.")
    yield from map(Notice, notices_of_id(task))
    yield from notices(task.spaces())


def _unused_gpu(asked: Config, config: Config, task: Task, machine: Machine) -> Iterator[Notice]:
    """Say why, if `--device auto` chose the CPU for the network's size."""
    if asked.run.device != "auto" or asked.speed.kernels or task.capabilities.device:
        return
    if (gpu := machine.device("auto")) != config.run.device:
        yield Notice(f"So small a network is quicker on the CPU. --device {gpu} uses the GPU.")


def _slow_workers(config: Config) -> Iterator[str]:
    """Warn if exchanging gradients may cost synchronous ranks more than they gain."""
    workers, update = resolved(config.parallel.workers), config.update
    is_small = config.network.encoder in ("mlp", "grid") and config.run.device == "cpu"
    cost = SECONDS_TO_EXCHANGE * update.epochs / resolved(update.minibatch_size)
    if workers == 1 or config.parallel.mode != "sync" or not is_small or cost < 10e-6:
        return
    yield (
        f"synchronous workers exchange a gradient at every minibatch, which adds about"
        f" {cost * 1e6:,.0f} µs to each step. With so small a network they are slower than one"
        " worker, unless the simulator takes longer than that. Use --worker-mode async, or a"
        " larger --minibatch-size."
    )
