"""A trainer in this process, and whatever other workers the config asks for around it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from outrider.build.compilation import compile_trainer
from outrider.build.resources import torch_fitted_to
from outrider.build.training import build_trainer
from outrider.config.code import Code
from outrider.config.settings import Config
from outrider.config.values import resolved
from outrider.core.child import Child, ChildError, end_all, obstacle_to_sending
from outrider.core.errors import RunError, UsageError
from outrider.core.launcher import Place, launched_place
from outrider.core.machine import on_own_cpus
from outrider.core.seeds import Seeds, Use
from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.parallel.all_reduce import AllReduce, LostRankError, on_loopback
from outrider.parallel.synchronous import Leader, follow
from outrider.runs.view import View
from outrider.trainer import Learner, Trainer

SECONDS_TO_TELL = 2  # between a failed rank's hanging up and its saying why


@dataclass
class Job:
    """All that a worker needs to build its trainer."""

    config: Config
    task: Task
    code: Code
    processes: int  # of its environments

    @contextmanager
    def open_trainer(
        self, stream: int = 0, say: Callable[[str], None] = lambda _: None
    ) -> Iterator[Trainer]:
        """`stream` numbers the worker's random streams."""
        config, seeds = self.config, Seeds(self.config.run.seed, Use.TRAINING, stream)
        count, threads = config.rollout.num_envs, resolved(config.run.threads)
        with (
            torch_fitted_to(config),
            closing(open_envs(self.task, count, seeds, threads, self.processes)) as envs,
        ):
            trainer = build_trainer(config, envs, self.code, stream)
            compile_trainer(trainer, config, say)
            yield trainer


@contextmanager
def open_workers(job: Job, view: View) -> Iterator[tuple[Trainer, Learner]]:
    """This process's trainer, and what runs it together with the others."""
    settings, place = job.config.parallel, launched_place()
    if not (settings.is_alone or place) and (obstacle := obstacle_to_sending(job)):
        raise UsageError(f"workers cannot run in subprocesses: {obstacle}. Use one sync worker.")
    with ExitStack() as stack:
        team = None
        if settings.mode == "sync" and not settings.is_alone:
            team = stack.enter_context(_lead(job, place))
        trainer = stack.enter_context(job.open_trainer(say=view.say))
        learner: Learner = trainer
        if team:
            learner = stack.enter_context(Leader(trainer, team))
        elif settings.mode == "async":
            from outrider.parallel.asynchronous import Supervisor

            supervisor = Supervisor(trainer, job.config, job.open_trainer, view.warn)
            learner = stack.enter_context(closing(supervisor))
        yield trainer, learner


def follow_rank_zero(
    place: Place, job_for: Callable[[Config, int], Job], signals: Sequence[int] = ()
) -> Any:
    """Be a rank other than 0, until rank 0 gives the job's result."""
    with closing(AllReduce(place)) as team:
        config, processes = team.broadcast()
        with (
            _connected(team, config),
            job_for(config, processes).open_trainer(place.rank) as trainer,
        ):
            return follow(trainer, team, signals)


@contextmanager
def _lead(job: Job, place: Place | None) -> Iterator[AllReduce]:
    with ExitStack() as stack:
        children: list[Child] = []
        if place is None:
            place, children = stack.enter_context(_local_ranks(job))
        team = stack.enter_context(closing(AllReduce(place, partial(_first_failure, children))))
        team.broadcast((job.config, job.processes))
        with _connected(team, job.config):
            yield team


@contextmanager
def _connected(team: AllReduce, config: Config) -> Iterator[None]:
    with on_own_cpus(team.place.local_rank, team.place.local_size, resolved(config.run.threads)):
        team.connect(config.run.device, config.parallel.timeout)
        yield


@contextmanager
def _local_ranks(job: Job) -> Iterator[tuple[Place, list[Child]]]:
    """Start the other ranks as subprocesses. Gives rank 0's place, and them."""
    size = resolved(job.config.parallel.workers)
    with on_loopback(), tempfile.TemporaryDirectory(prefix="outrider-") as folder:
        places = [Place(rank, size, rank, size, f"{folder}/store") for rank in range(size)]
        children = [Child(f"rank {place.rank}") for place in places[1:]]
        try:
            for child, place in zip(children, places[1:], strict=True):
                child.send(partial, follow_rank_zero, place, lambda *_: job)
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
