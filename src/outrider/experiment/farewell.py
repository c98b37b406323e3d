"""What a run says when it ends: its scores, and what to type next."""

import shlex
from pathlib import Path

from outrider.config.code import trust_flag
from outrider.config.schema import Config
from outrider.evaluation.periodic import FROM_TRAINING
from outrider.runs.console import Console, describe_scores, duration
from outrider.runs.scoreboard import Scoreboard
from outrider.types import Metrics, State


def say_goodbye(
    console: Console, config: Config, run: Path, summary: State, scoreboard: Scoreboard
) -> None:
    steps, best, recent = summary["steps"], summary["best_evaluation"], len(scoreboard.recent)
    when = f"at step {steps:,} after {duration(summary['seconds'])}"
    console.say(f"{summary['status'].capitalize()} {when}: {summary['reason']}.")
    if recent:
        console.say(f"Last {recent} episodes: {describe_scores(summary)}.")
    if best:
        what = "training episodes (not held out)" if best.get(FROM_TRAINING) else "evaluation"
        console.say(f"Best {what}, at step {best['step']:,}: {describe_scores(best)}.")
    if config.run.stop_at_success is not None and recent and summary["success_rate"] is None:
        console.warn("--stop-at-success had no effect: no episode reported is_success.")

    options = f" --total-steps {2 * steps}" * (steps >= config.run.total_steps)
    options += "".join(f" --stop-at-{name} none" for name in scoreboard.goals_met(config.run))
    options += " --eval.stop-at-return none" * suffices(best, config)
    quoted = shlex.quote(str(run)) + trust_flag(config, run)
    console.say(f"The run is in {run}. Next:")
    console.say(f"  outrider report {quoted}\n  outrider eval {quoted}")
    console.say(f"  outrider resume {quoted}{options}")


def suffices(evaluation: Metrics | None, config: Config) -> bool:
    goal = config.eval.stop_at_return
    return bool(evaluation and goal is not None and evaluation["return_mean"] >= goal)
