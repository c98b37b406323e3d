"""Evaluation during training."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from outrider.config.schema import Config
from outrider.envs.finding import on_gymnasium
from outrider.envs.opening import choose_processes
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.evaluation.borrowing import LostCopiesError
from outrider.evaluation.dataset import import_minari
from outrider.evaluation.evaluator import Evaluator
from outrider.rollout.collector import Collector
from outrider.runs.console import Console
from outrider.runs.directory import RunDirectory
from outrider.settings.values import resolved
from outrider.system.atomic import staged
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Trainer
from outrider.types import Metrics


def periodic_evaluation(
    trainer: Trainer,
    config: Config,
    processes: int,
    directory: RunDirectory,
    console: Console,
    other_task: Task | None,
    speed_up: Callable[[Collector], object],
) -> Callable[[int], Metrics]:
    """What a run calls with its step, every `eval.every`. A failure does not stop the run."""
    settings, task = config.eval, other_task or trainer.collector.envs.task
    seeds = Seeds(config.run.seed, Purpose.VALIDATION)
    lender = None if other_task else trainer.collector
    evaluator = Evaluator(trainer.network, task, config, seeds, console, lender, speed_up)
    if other_task:
        processes = choose_processes(task, config.rollout.num_envs, resolved(config.run.threads))
    if settings.every and (settings.dataset or settings.video):
        on_gymnasium(task)  # so that what is missing is reported now
    if settings.every and settings.dataset:
        import_minari()

    @contextmanager
    def forgiving(what: str) -> Iterator[None]:
        try:
            yield
        except LostCopiesError:
            raise
        except Exception as error:
            console.note(traceback.format_exc())
            is_known = isinstance(error, UsageError | RunError)
            console.warn(f"no {what}: {error if is_known else repr(error)}")

    def evaluate(step: int) -> Metrics:
        """Empty if it fails."""
        name = f"step-{step}"
        if settings.video:
            with forgiving("video"), staged(directory.videos / f"{name}.mp4", replace=True) as file:
                evaluator.film(file)
        with forgiving(f"evaluation at step {step:,}, and training goes on"):
            if not settings.dataset:
                return evaluator.score(processes)
            with staged(directory.datasets / f"{name}-v0", replace=True) as folder:
                return evaluator.record(folder, f"{name}-v0", {"checkpoint_step": step})
        return {}

    return evaluate
