"""A trainer in this process, and whatever other workers the config asks for around it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from outrider.config.code import Code
from outrider.config.schema import Config
from outrider.envs.envpool_direct import direct
from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.experiment.build import build_trainer
from outrider.experiment.machine import Machine
from outrider.experiment.plan import Plan
from outrider.experiment.resources import refuse_too_large, torch_fitted_to
from outrider.experiment.scouting import ScoutingLearner
from outrider.experiment.tasks import open_task
from outrider.parallel.all_reduce import AllReduce, LostRankError, on_loopback
from outrider.parallel.synchronous import Leader, follow
from outrider.runs.console import Console
from outrider.settings.values import resolved
from outrider.system.child import Child, ChildError, end_all, obstacle_to_sending
from outrider.system.generators import seed_globals
from outrider.system.machine import RankInfo, on_own_cpus, torchrun_rank
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Learner, Trainer

SECONDS_TO_TELL = 2  # between a failed rank's hanging up and its saying why


@contextmanager
def open_trainer(
    plan: Plan, stream: int = 0, say: Callable[[str], None] = lambda _: None
) -> Iterator[Trainer]:
    """`stream` numbers the worker's random streams."""
    config, seeds = plan.config, Seeds(plan.config.run.seed, Purpose.TRAINING, stream)
    count, threads = config.rollout.num_envs, resolved(config.run.threads)
    task = replace(plan.task, shortcut=direct) if config.speed.fast_paths else plan.task
    with (
        closing(plan.task),
        torch_fitted_to(config),
        closing(open_envs(task, count, seeds, threads, plan.processes, lazily=True)) as envs,
    ):
        trainer = build_trainer(config, envs, plan.code, stream, say)
        if stream:  # the same weights everywhere, but other noise
            seed_globals(seeds.integer())
        refuse_too_large(config, plan.task, Machine.here(), [trainer.network, trainer.add_ons])
        yield trainer


@contextmanager
def open_workers(plan: Plan, console: Console) -> Iterator[tuple[Trainer, Learner]]:
    """This process's trainer, and what runs it together with the others."""
    settings, place = plan.config.parallel, torchrun_rank()
    if not (settings.is_alone or place) and (obstacle := obstacle_to_sending(plan)):
        raise UsageError(f"workers cannot run in subprocesses: {obstacle}. Use one sync worker.")
    with ExitStack() as stack:
        comm = None
        if settings.mode == "sync" and not settings.is_alone:
            comm = stack.enter_context(_lead(plan, place))
        trainer = stack.enter_context(open_trainer(plan, say=console.say))
        learner: Learner = trainer
        if comm:
            learner = stack.enter_context(Leader(trainer, comm))
        elif plan.config.scout.steps:
            learner = ScoutingLearner(trainer, plan.config, console.warn)
        elif settings.mode == "async":
            from outrider.parallel.asynchronous import Supervisor

            supervisor = Supervisor(trainer, plan.config, partial(open_trainer, plan), console.warn)
            learner = stack.enter_context(closing(supervisor))
        yield trainer, learner


def follow_rank_zero(
    place: RankInfo, code: Code, task: Task | None, signals: Sequence[int] = ()
) -> Any:
    """Be a rank other than 0, until rank 0 gives the run's result."""
    with closing(AllReduce(place)) as comm:
        config, readings, processes = comm.broadcast()
        with _connected(comm, config):
            plan = Plan(config, task or open_task(config, code).reading(readings), code, processes)
            with open_trainer(plan, place.rank) as trainer:
                return follow(trainer, comm, signals)


@contextmanager
def _lead(plan: Plan, place: RankInfo | None) -> Iterator[AllReduce]:
    with ExitStack() as stack:
        children: list[Child] = []
        if place is None:
            place, children = stack.enter_context(_local_ranks(plan))
        comm = stack.enter_context(closing(AllReduce(place, partial(_first_failure, children))))
        comm.broadcast((plan.config, plan.task.readings, plan.processes))
        with _connected(comm, plan.config):
            yield comm


@contextmanager
def _connected(comm: AllReduce, config: Config) -> Iterator[None]:
    with on_own_cpus(comm.place.local_rank, comm.place.local_size, resolved(config.run.threads)):
        comm.connect(config.run.device, config.parallel.timeout)
        yield


@contextmanager
def _local_ranks(plan: Plan) -> Iterator[tuple[RankInfo, list[Child]]]:
    """Start the other ranks as subprocesses. Gives rank 0's place, and them."""
    size = resolved(plan.config.parallel.workers)
    with on_loopback(), tempfile.TemporaryDirectory(prefix="outrider-") as folder:
        places = [RankInfo(rank, size, rank, size, f"{folder}/store") for rank in range(size)]
        children = [Child(f"rank {place.rank}") for place in places[1:]]
        try:
            for child, place in zip(children, places[1:], strict=True):
                child.send(partial, follow_rank_zero, place, plan.code, plan.task)
            for child in children:  # one that cannot start should not be waited for
                child.receive()
                child.send("__call__")
            yield places[0], children
        finally:
            end_all(children)


def _first_failure(children: list[Child]) -> str | None:
    for child in children:
        try:
            if child.connection.poll(SECONDS_TO_TELL):
                child.receive()
        except LostRankError:
            continue
        except (RunError, UsageError) as error:
            return str(error) if isinstance(error, ChildError) else f"{child.name}: {error}"
    return None
