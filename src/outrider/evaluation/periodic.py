"""Evaluation during training, which never changes what training sees."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from outrider.envs.finding import on_gymnasium
from outrider.errors import RunError, UsageError
from outrider.evaluation.evaluator import Evaluator
from outrider.evaluation.placement import InUseError, LostEnvsError
from outrider.runs.datasets import import_minari
from outrider.runs.directory import RunDirectory
from outrider.system.atomic import staged
from outrider.system.generators import own_globals
from outrider.types import Metrics, Values

FROM_TRAINING = "from_training"  # the key that marks scores of episodes that were not held out


class Recorders(NamedTuple):
    """The tools that write `eval.video` and `eval.dataset`, which the caller of a run passes in.

    Attributes:
        video: Records one episode into a file.
        dataset: Writes an evaluation into a folder, with an id and metadata. Returns its scores.
    """

    video: Callable[[Evaluator, Path], None]
    dataset: Callable[[Evaluator, Path, str, Values], Metrics]


class PeriodicEvaluation:
    """What a run calls with its step, every `eval.every`. A failure does not stop the run.

    Where playing would change training, `training_scores` of that step are returned instead.
    `may_end_training` tells whether nothing that is logged or saved could still be changed.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        processes: int,
        directory: RunDirectory,
        training_scores: Callable[[int], Metrics],
        may_end_training: Callable[[], bool],
        recorders: Recorders,
    ) -> None:
        self.recorders = recorders
        self.evaluator, self.processes, self.directory = evaluator, processes, directory
        self.training_scores, self.was_postponed = training_scores, False
        self.may_end_training, self._final = may_end_training, Metrics()
        self.settings, self.console = evaluator.config.eval, evaluator.console
        self._say_once = cache(self.console.say)
        if self.settings.every and (self.settings.dataset or self.settings.video):
            on_gymnasium(evaluator.task)  # so that what is missing is reported now
        if self.settings.every and self.settings.dataset:
            import_minari()

    def __call__(self, step: int) -> Metrics:
        """Return the scores, or none if it fails."""
        try:
            return self._play(step)
        except InUseError as error:
            self.was_postponed = True
            if self.may_end_training():
                return self.after_training(step)
            if self.evaluator.config.agents.compete:  # self-play's episodes cannot stand in
                self._say_once(f"Evaluation waits until training is over, since {error}.")
                return {}
            self._say_once(
                f"An evaluation would change training, since {error}. Until training is over, eval/"
                " has the scores of the latest training episodes, which are not held out. If"
                " another simulator can be made, use --eval.copies separate."
            )
        scores = self.training_scores(step)
        aids = {f"used_{aid}": True for aid in self.evaluator.config.aids}
        return scores and scores | aids | {FROM_TRAINING: True}

    def after_training(self, step: int) -> Metrics:
        """Return the final evaluation, which the first call plays in training's environments."""
        if not self.evaluator.is_training_over:
            self.evaluator.is_training_over = True
            self._final = self._play(step)
        return self._final

    def _play(self, step: int) -> Metrics:
        evaluator, name = self.evaluator, f"step-{step}"
        with own_globals(evaluator.seeds.integer(0)):  # a torch simulator draws from the run's
            if self.settings.video:
                path = self.directory.videos / f"{name}.mp4"
                with self._warning_on_failure("video"), staged(path, replace=True) as file:
                    self.recorders.video(evaluator, file)
            goes_on = "" if evaluator.is_training_over else ", and training goes on"
            with self._warning_on_failure(f"evaluation at step {step:,}{goes_on}"):
                if not self.settings.dataset:
                    return evaluator.score(self.processes)
                with staged(self.directory.datasets / f"{name}-v0", replace=True) as folder:
                    metadata = {"checkpoint_step": step}
                    return self.recorders.dataset(evaluator, folder, f"{name}-v0", metadata)
        return {}

    @contextmanager
    def _warning_on_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except (InUseError, LostEnvsError):
            raise
        except Exception as error:
            self.console.note(traceback.format_exc())
            is_known = isinstance(error, UsageError | RunError)
            self.console.warn(f"no {what}: {error if is_known else repr(error)}")
