"""Runs a trainer to the end: evaluates, calls callbacks, logs, saves and decides when to stop.

A checkpoint is taken only between updates, and a failure goes back to the last one. One that is
taken before an update's evaluation or callbacks holds its `unlogged` outcome, so that a resume
goes on from exactly there.
"""

import math
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from signal import Signals

from outrider.callbacks import Hooks, Watcher
from outrider.config.keys import values_of
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.envs.episodes import Episode
from outrider.errors import NonFiniteError, RunError, UsageError
from outrider.evaluation.periodic import PeriodicEvaluation
from outrider.evaluation.ranking import better
from outrider.experiment.saving import Saver
from outrider.experiment.summary import print_summary, reaches_goal
from outrider.learn.outliers import WILD
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console, describe_progress
from outrider.runs.directory import RunDirectory
from outrider.runs.logs import Logs
from outrider.runs.scoreboard import Scoreboard
from outrider.runs.tracker import Tracker
from outrider.settings.running import AIDS
from outrider.settings.values import resolved
from outrider.state import Stateful
from outrider.system import watchdog
from outrider.system.atomic import reporting_full_disk
from outrider.system.generators import callers_globals
from outrider.system.machine import provenance
from outrider.system.signals import deferred_signals
from outrider.trainer import Learner, Outcome, Trainer
from outrider.types import Metrics, State


class Runner(Stateful):
    saved = ("scoreboard", "best", "seconds", "restarts")

    def __init__(
        self,
        config: Config,
        trainer: Trainer,
        learner: Learner,
        evaluate: PeriodicEvaluation,
        hooks: Hooks,
        directory: RunDirectory,
        console: Console,
    ) -> None:
        self.config, self.trainer, self.evaluate, self.hooks = config, trainer, evaluate, hooks
        self.learner, self.directory, self.console = learner, directory, console
        self.scoreboard = Scoreboard(config.rollout.num_envs * resolved(config.parallel.workers))
        self.step = 0  # of all workers together. Nothing else counts the run's steps
        self.best: Metrics = {}  # the evaluation that `eval.metric` prefers, and its step
        self.seconds = 0.0
        self.restarts: list[int] = []  # steps at which a resume had to begin new episodes
        self.unlogged: Outcome | None = None  # an update that waits for its evaluation or callbacks
        self._provenance, self._has_clipped = provenance(), False

    def begin(self) -> None:
        self.hooks.on_start(self.step)
        self.learner.begin()

    def restore(self, checkpoint: Checkpoint) -> None:
        self.step = checkpoint.step
        self.load_state_dict(checkpoint.runner)
        before = merge([Layer.from_checkpoint(checkpoint.settings)])
        if _evaluation_task(before) != _evaluation_task(self.config):
            self.best = {}  # another task's scores do not compare
        if ladder := self.evaluate.evaluator.ladder:
            ladder.load_state_dict(checkpoint.runner["ladder"])
        if "callbacks" in checkpoint.runner:
            self.hooks.load_state_dict(checkpoint.runner["callbacks"])
        if row := checkpoint.runner.get("unlogged"):
            self.unlogged = Outcome(row[0], row[1], [Episode(**fields) for fields in row[2]])
        if self._goal_reached() and self.directory.latest.exists() and not row:
            return  # there is nothing to train or save, and a replay can take minutes
        self._replay(checkpoint)
        self.hooks.on_start(self.step)

    def _replay(self, checkpoint: Checkpoint) -> None:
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

    def run(self, watchers: Sequence[Watcher]) -> None:
        logged = self.step - (self.unlogged.steps if self.unlogged else 0)
        with (
            deferred_signals() as signals,
            self.recording_failure(),
            closing(Logs(self.directory, logged, self.console.warn)) as logs,
            Tracker(self.config, self.directory, self.console) as tracker,
            self._rescuing(logs) as saver,
        ):
            reason = self._train(saver, tracker, watchers, signals)
            summary = self._write_summary("finished" if self._goal_reached() else "stopped", reason)
            print_summary(self.console, self.config, self.directory.path, summary, self.scoreboard)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Mark the summary as running, and as failed or stopped if the block raises."""
        try:
            with reporting_full_disk(self.directory.path):
                self._write_summary("running")
                yield
        except BaseException as error:
            known = isinstance(error, RunError | UsageError)
            reason = str(error) if known else repr(error)
            self.console.note(f"error: {reason}" if known else traceback.format_exc())
            with suppress(OSError, RunError):
                self._write_summary("failed" if isinstance(error, Exception) else "stopped", reason)
            raise

    @contextmanager
    def _rescuing(self, logs: Logs) -> Iterator[Saver]:
        """Give a saver whose checkpoint in memory is written if an error or a hang ends the run."""
        task = self.trainer.collector.envs.task
        # A user's simulator may fail at any step. On a device, updates are too quick to keep each.
        is_fragile = (
            task.is_users and self.config.parallel.is_alone and not task.capabilities.device
        )
        saver = Saver(self.directory, self.config.checkpoint, logs, self._capture, is_fragile)

        def on_hang(cause: str) -> None:
            saver.rescue()
            self._write_summary("failed", cause)

        watchdog.rescues.append(on_hang)
        try:
            yield saver
        except BaseException:
            if where := saver.rescue():
                self.console.warn(where)
            raise
        finally:
            watchdog.rescues.remove(on_hang)

    def _train(
        self, saver: Saver, tracker: Tracker, watchers: Sequence[Watcher], signals: list[Signals]
    ) -> str:
        """Update until there is a reason to stop, and return that reason."""
        settings, total, started = self.config.run, self.config.run.total_steps, time.monotonic()
        if not self.directory.latest.exists():
            saver.save()
        self.trainer.collector.clock.lap("starting")
        if not self.unlogged and (reason := self._goal_reached()):
            return reason
        reason, metrics = self._interruption([], [], is_late=False), {}
        with self.console.bar("Training") as advance:
            while not reason:
                self.unlogged = outcome = self.unlogged or self._update()
                metrics = self._evaluate_and_log(outcome, saver)
                tracker.log(metrics)
                advance(self.step, total, describe_progress(metrics, total))
                if self.console.is_unread and not (signals or self._goal_reached()):
                    signals.append(getattr(Signals, "SIGPIPE", Signals.SIGTERM))
                reason = "the callback failed"  # if one raises, the update is still saved
                try:
                    with callers_globals():
                        answers = [watcher(dict(metrics)) for watcher in watchers]
                    is_late = time.monotonic() - started >= (settings.time_limit or math.inf)
                    reason = self._goal_reached() or self._interruption(signals, answers, is_late)
                finally:
                    is_best = self.best.get("step") == self.step
                    is_milestone = self._crossed(outcome, self.config.checkpoint.every)
                    if reason or is_milestone or "time/evaluation" in metrics or saver.is_due():
                        saver.save(is_best, is_milestone)
                        self._write_summary("running")
                    else:
                        saver.keep_if_due()
        self.hooks.on_end(self.step, metrics)
        return reason

    def _interruption(self, signals: list[Signals], answers: list[object], is_late: bool) -> str:
        if signals:
            return f"received {signals[0].name}"
        if any(answer is not None and not answer for answer in answers):
            return "the callback returned False"
        if self.hooks.has_stopped:
            return "a callback stopped it"
        return "the time limit passed" if is_late else ""

    def _update(self) -> Outcome:
        collector = self.trainer.collector
        collector.clock.lap("recording")
        try:
            outcome = self.learner.update(self.step, self.config.run.total_steps)
        except NonFiniteError as error:
            raise RunError(
                f"{error} while training on {self.config.env.id} at step"
                f" {max(self.step, collector.step)}. Look for extreme observations or rewards with"
                " `outrider check`, or lower --learning-rate."
            ) from None
        self.step += outcome.steps
        self.scoreboard.add(outcome.episodes)
        if outcome.metrics.get("reward/outliers") and not self._has_clipped:
            self._has_clipped = True
            self.console.warn(
                f"A reward was over {WILD:,.0f} times the largest so far. Training clips such"
                " rewards unless they keep coming. If it is no glitch, use --reward.scaling none."
            )
        return outcome

    def _evaluate_and_log(self, outcome: Outcome, saver: Saver) -> Metrics:
        clock, every = self.trainer.collector.clock, self.config.eval.every
        scores = {"finished": len(outcome.episodes), **self.scoreboard.metrics()}
        metrics = {"step": self.step, **_under("episode", scores), **outcome.metrics}
        is_due = self._crossed(outcome, every) or (every and self._goal_reached())
        evaluation: Metrics = {}
        if is_due and self.step > self.trainer.first_step:  # until then, nothing has been learned
            saver.save()  # an evaluation may take long, or hang
            evaluation = self.evaluate(self.step)
            metrics |= _under("eval", evaluation)
            clock.lap("evaluation")

        laps = clock.take()
        self.seconds += sum(laps.values())
        # After a resume, the seconds of an update that waited are gone.
        training = sum(laps[name] for name in laps if name not in ("starting", "evaluation"))
        speed = outcome.steps / training if training else self.step / self.seconds
        times = _under("time", {"elapsed": self.seconds, "sps": speed, **laps})
        metrics |= times | outcome.metrics  # asynchronous workers bring their own times
        if self.hooks.callbacks:
            metrics |= self.hooks.on_update(self.step, metrics, snapshot=saver.keep)
        if evaluation:
            config = self.config
            self.best = better(self.best, metrics, config.eval.metric, config.env.cost_limit)
        saver.logs.write(metrics, outcome.episodes)
        self.unlogged = None
        return metrics

    def _capture(self) -> Checkpoint:
        own = self.state_dict()
        if ladder := self.evaluate.evaluator.ladder:
            own["ladder"] = ladder.state_dict()
        if self.hooks.callbacks:
            own["callbacks"] = self.hooks.state_dict()
        if row := self.unlogged:
            own["unlogged"] = row.steps, row.metrics, [*map(vars, row.episodes)]
        agent = values_of(self.config), self.trainer.collector.envs.spaces, self.learner.capture()
        return Checkpoint(self.step, *agent, own)

    def _crossed(self, outcome: Outcome, every: int) -> bool:
        """Return whether this update took the run past a multiple of `every` steps."""
        return every > 0 and self.step // every > (self.step - outcome.steps) // every

    def _goal_reached(self) -> str:
        """Return why the run is finished, or an empty string if it is not."""
        for name, goal in self.scoreboard.goals_met(self.config).items():
            return f"{name} reached {goal:g}"
        if reaches_goal(self.best, self.config):
            return f"an evaluation reached {self.config.eval.stop_at_return:g}"
        return "all steps done" if self.step >= self.config.run.total_steps else ""

    def _write_summary(self, status: str, reason: str | None = None) -> State:
        scores, actions = self.scoreboard.metrics(), self.trainer.collector.envs.spaces.actions
        summary = {
            "status": status,
            "reason": reason,
            "env": self.config.env.id,
            "steps": self.step,
            "seconds": self.seconds,
            "episodes": scores.pop("total"),
            **dict.fromkeys(("return_mean", "return_std", "success_rate")),
            **scores,
            "best_evaluation": self.best or None,
            **{f"used_{aid}": aid in self.config.aids for aid in AIDS},
            "replayed_steps": self.learner.replayed_steps,
            "episodes_restarted_at": self.restarts,
            "actions": {"choices": actions.sizes, "numbers": actions.num_continuous},
            "device": self.config.run.device,
            **self._provenance,
        }
        self.directory.write_summary(summary)
        return summary


def _evaluation_task(config: Config) -> State:
    return config.eval.model_dump(include={"env", "env_kwargs", "metric"})


def _under(section: str, metrics: Metrics) -> Metrics:
    return {f"{section}/{key}": value for key, value in metrics.items()}
