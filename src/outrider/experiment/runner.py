"""Runs a trainer to the end: evaluates, records, saves and decides when to stop."""

import shlex
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from signal import Signals
from typing import Any

from outrider.config.keys import values_of
from outrider.config.schema import Config
from outrider.errors import NonFiniteError, RunError, UsageError
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console, describe_progress, describe_scores, duration
from outrider.runs.directory import RunDirectory
from outrider.runs.logs import Logs
from outrider.runs.provenance import provenance
from outrider.runs.scoreboard import Scoreboard
from outrider.runs.tracker import Tracker
from outrider.settings.values import resolved
from outrider.state import Stateful
from outrider.system.atomic import reporting_full_disk
from outrider.system.signals import deferred_signals
from outrider.trainer import Learner, Trainer
from outrider.types import Metrics

Callback = Callable[[Metrics], Any]


class Runner(Stateful):
    saved = ("scoreboard", "best", "seconds", "restarts")

    def __init__(
        self,
        config: Config,
        trainer: Trainer,
        learner: Learner,
        evaluate: Callable[[int], Metrics],
        directory: RunDirectory,
        console: Console,
    ) -> None:
        self.config, self.trainer, self.evaluate = config, trainer, evaluate
        self.learner, self.directory, self.console = learner, directory, console
        self.scoreboard = Scoreboard(config.rollout.num_envs * resolved(config.parallel.workers))
        self.step = 0  # of all workers together. Nothing else counts the run's steps
        self.best: Metrics = {}  # the evaluation with the highest mean, and its step
        self.seconds = 0.0
        self.restarts: list[int] = []  # steps at which a resume had to begin new episodes
        self._provenance = provenance()
        self._saved_at = time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        self.step = checkpoint.step
        self.load_state_dict(checkpoint.runner)
        if self._goal_reached() and self.directory.latest.exists():
            return  # there is nothing to train or save, and a replay can take minutes
        with self.console.bar("Replaying") as advance:
            cause = self.learner.restore(checkpoint.trainer, advance)
        if cause and not self.step and self.config.parallel.mode == "async":
            return  # no episode had begun
        if checkpoint.settings.get("parallel.workers") != self.config.parallel.workers:
            cause = cause or "the number of workers has changed"
        if cause:
            self.restarts.append(self.step)
            self.console.warn(
                f"{cause}. Episodes restart where they must and all else is kept, so the run"
                " differs from an unbroken one."
            )

    def run(self, callback: Callback | None) -> None:
        with (
            deferred_signals() as signals,
            self.recording_failure(),
            closing(Logs(self.directory, self.step)) as logs,
            Tracker(self.config, self.directory, self.console) as tracker,
        ):
            reason = self._train(logs, tracker, callback, signals)
            self._write_summary("finished" if self._goal_reached() else "stopped", reason)
            self._say_goodbye(reason)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Keep the summary true: running inside, and failed or stopped if something is raised."""
        try:
            with reporting_full_disk(self.directory.path):
                self._write_summary("running")
                yield
        except BaseException as error:
            known = isinstance(error, RunError | UsageError)
            reason = str(error) if known else repr(error)
            self.console.note(f"error: {reason}" if known else traceback.format_exc())
            with suppress(OSError):
                self._write_summary("failed" if isinstance(error, Exception) else "stopped", reason)
            raise

    def _train(
        self, logs: Logs, tracker: Tracker, callback: Callback | None, signals: list[Signals]
    ) -> str:
        """Gives the reason for stopping."""
        settings, total, started = self.config.run, self.config.run.total_steps, time.monotonic()
        if not self.directory.latest.exists():
            self._save(logs)
        self.trainer.collector.clock.lap("starting")
        reason = self._goal_reached()
        with self.console.bar("Training") as advance:
            while not reason:
                before = self.step
                metrics = self._update(logs)
                tracker.log(metrics)
                advance(self.step, total, describe_progress(metrics, total))
                try:
                    answer = callback(dict(metrics)) if callback else None
                    reason = self._goal_reached() or _interruption(
                        signals, answer, time.monotonic() - started, settings.time_limit
                    )
                except Exception:
                    reason = "the callback failed"  # the update is sound, so it is saved
                    raise
                finally:
                    is_best = self.best.get("step") == self.step
                    is_milestone = self._crossed(before, self.config.checkpoint.every)
                    is_due = time.monotonic() - self._saved_at >= self.config.checkpoint.seconds
                    if reason or is_best or is_milestone or is_due:
                        self._save(logs, is_best, is_milestone)
        return reason

    def _update(self, logs: Logs) -> Metrics:
        """One update, any evaluation that is due, and their row in the logs."""
        before, collector, clock = self.step, self.trainer.collector, self.trainer.collector.clock
        clock.lap("recording")
        try:
            steps, learned, episodes = self.learner.update(before, self.config.run.total_steps)
        except NonFiniteError as error:
            raise RunError(
                f"{error} while training on {self.config.env.id} at step"
                f" {max(before, collector.step)}. Look for extreme observations or rewards with"
                " `outrider check`, or lower --learning-rate."
            ) from None
        self.step += steps
        self.scoreboard.add(episodes)
        scores = {"finished": len(episodes), **self.scoreboard.metrics()}
        metrics = {"step": self.step, **_under("episode", scores), **learned}

        every = self.config.eval.every
        if self._crossed(before, every) or (every and self._goal_reached()):
            evaluation = self.evaluate(self.step)
            if not self.best or evaluation["return_mean"] > self.best["return_mean"]:
                self.best = {"step": self.step, **evaluation}
            metrics |= _under("eval", evaluation)
            clock.lap("evaluation")

        laps = clock.take()
        self.seconds += sum(laps.values())
        training = [laps[name] for name in laps if name not in ("starting", "evaluation")]
        speed = steps / sum(training)
        # Asynchronous workers bring their own times.
        metrics |= _under("time", {"elapsed": self.seconds, "sps": speed, **laps}) | learned
        logs.write(metrics, episodes)
        return metrics

    def _crossed(self, before: int, every: int) -> bool:
        return every > 0 and self.step // every > before // every

    def _goal_reached(self) -> str:
        for name, goal in self.scoreboard.goals_met(self.config.run).items():
            return f"{name} reached {goal:g}"
        if self._evaluation_suffices():
            return f"an evaluation reached {self.config.eval.stop_at_return:g}"
        return "all steps done" if self.step >= self.config.run.total_steps else ""

    def _evaluation_suffices(self) -> bool:
        goal = self.config.eval.stop_at_return
        return goal is not None and bool(self.best) and self.best["return_mean"] >= goal

    def _save(self, logs: Logs, is_best: bool = False, is_milestone: bool = False) -> None:
        logs.sync()
        agent = values_of(self.config), self.trainer.collector.envs.spaces, self.learner.capture()
        checkpoint = Checkpoint(self.step, *agent, self.state_dict())
        self.directory.save(checkpoint, is_best, is_milestone, self.config.checkpoint.keep)
        self._write_summary("running")
        self._saved_at = time.monotonic()

    def _write_summary(self, status: str, reason: str | None = None) -> None:
        scores, actions = self.scoreboard.metrics(), self.trainer.collector.envs.spaces.actions
        self.directory.write_summary(
            {
                "status": status,
                "reason": reason,
                "env": self.config.env.id,
                "steps": self.step,
                "seconds": self.seconds,
                "episodes": scores.pop("total"),
                **dict.fromkeys(("return_mean", "return_std", "success_rate")),
                **scores,
                "best_evaluation": self.best or None,
                "episodes_restarted_at": self.restarts,
                "actions": {"choices": actions.sizes, "numbers": actions.num_continuous},
                "device": self.config.run.device,
                **self._provenance,
            }
        )

    def _say_goodbye(self, reason: str) -> None:
        say, steps = self.console.say, self.step
        outcome = "Finished" if self._goal_reached() else "Stopped"
        say(f"{outcome} at step {steps:,} after {duration(self.seconds)}: {reason}.")
        if recent := self.scoreboard.recent:
            say(f"Last {len(recent)} episodes: {describe_scores(self.scoreboard.metrics())}.")
        if self.best:
            say(f"Best evaluation, at step {self.best['step']:,}: {describe_scores(self.best)}.")
        scores = self.scoreboard.metrics()
        if self.config.run.stop_at_success is not None and recent and "success_rate" not in scores:
            self.console.warn("--stop-at-success had no effect: no episode reported is_success.")
        run = shlex.quote(str(self.directory.path))
        say(f"The run is in {self.directory.path}. Next:")
        say(f"  outrider report {run}")
        say(f"  outrider eval {run}")
        say(f"  outrider resume {run}{self._options_to_go_on()}")

    def _options_to_go_on(self) -> str:
        settings, steps, options = self.config.run, self.step, ""
        if steps >= settings.total_steps:
            options += f" --total-steps {2 * steps}"
        for name in self.scoreboard.goals_met(settings):
            options += f" --stop-at-{name} none"
        return options + " --eval.stop-at-return none" * self._evaluation_suffices()


def _interruption(signals: list[Signals], answer: Any, seconds: float, limit: float | None) -> str:
    if signals:
        return f"received {signals[0].name}"
    if answer is not None and not answer:
        return "the callback returned False"
    return "the time limit passed" if limit and seconds >= limit else ""


def _under(section: str, metrics: Metrics) -> Metrics:
    return {f"{section}/{key}": value for key, value in metrics.items()}
