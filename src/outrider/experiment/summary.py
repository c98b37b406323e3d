"""The summary that a run prints when it ends: its scores, and the commands to type next."""

import shlex
from pathlib import Path

from outrider.config.code import trust_flag
from outrider.config.schema import Config
from outrider.envs.episodes import excess_cost
from outrider.evaluation.periodic import FROM_TRAINING
from outrider.runs.console import Console, describe_scores, duration
from outrider.runs.scoreboard import Scoreboard
from outrider.types import Metrics, State


def print_summary(
    console: Console, config: Config, run: Path, summary: State, scoreboard: Scoreboard
) -> None:
    steps, best, recent = summary["steps"], summary["best_evaluation"], len(scoreboard.recent)
    when = f"at step {steps:,} after {duration(summary['seconds'])}"
    console.say(f"{summary['status'].capitalize()} {when}: {summary['reason']}.")
    if recent and not config.agents.compete:  # in self-play they say nothing
        console.say(f"Last {recent} episodes: {describe_scores(summary)}.")
    if best:
        what = "training episodes (not held out)" if best.get(FROM_TRAINING) else "evaluation"
        console.say(f"Best {what}, at step {best['step']:,}: {describe_scores(best)}.")
    if excess_cost(summary, config.env.cost_limit):
        console.warn(f"the cost is over its limit of {config.env.cost_limit:g}. Train for longer.")
    if config.run.stop_at_success is not None and recent and summary["success_rate"] is None:
        console.warn("--stop-at-success had no effect: no episode reported is_success.")

    # A resume has to lift each goal that was met, or it would stop at once.
    options = f" --total-steps {2 * steps}" if steps >= config.run.total_steps else ""
    options += "".join(f" --stop-at-{name} none" for name in scoreboard.goals_met(config))
    if reaches_goal(best, config):
        options += " --eval.stop-at-return none"
    quoted = shlex.quote(str(run)) + trust_flag(config, run)
    console.say(f"The run is in {run}. Next:")
    console.say(f"  outrider report {quoted}\n  outrider eval {quoted}")
    console.say(f"  outrider resume {quoted}{options}")


def reaches_goal(evaluation: Metrics | None, config: Config) -> bool:
    """Return whether an evaluation has reached `eval.stop_at_return`, within any cost limit."""
    if not evaluation or (goal := config.eval.stop_at_return) is None:
        return False
    return evaluation["return_mean"] >= goal and not excess_cost(evaluation, config.env.cost_limit)
