"""Putting together a run's evaluations, and the last one where it has to wait for the end."""

from collections.abc import Callable, Sequence

from outrider.callbacks import Callback, mentions_envs
from outrider.envs.opening import choose_processes
from outrider.envs.probing import obstacle_to_replay
from outrider.envs.task import Task
from outrider.evaluation.evaluator import Evaluator
from outrider.evaluation.periodic import PeriodicEvaluation, Recorders
from outrider.evaluation.placement import choose_placement
from outrider.evaluation.rating import Ladder
from outrider.evaluation.training_scores import TrainingScores
from outrider.experiment.build import build_evaluation_engine, build_network
from outrider.experiment.plan import Plan
from outrider.experiment.runner import Runner
from outrider.runs.console import Console, describe_scores
from outrider.runs.directory import RunDirectory
from outrider.settings.values import resolved
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Trainer
from outrider.types import State

REHEARSED_STEPS, FINAL = 128, "final_evaluation"


def periodic_evaluation(
    plan: Plan,
    trainer: Trainer,
    other_task: Task | None,
    obstacle: str,
    directory: RunDirectory,
    console: Console,
    runner: Callable[[], Runner],
    recorders: Recorders,
) -> PeriodicEvaluation:
    """Return what a run calls to evaluate. `runner` gives that run, once it exists."""
    config, processes, num_envs = plan.config, plan.processes, plan.config.rollout.num_envs
    if other_task:
        processes = choose_processes(other_task, num_envs, resolved(config.run.threads))
    # Asynchronous workers each have a vector of their own, so this process's is free.
    is_free = other_task or (plan.task.capabilities.is_vector and config.parallel.mode == "async")
    spaces = trainer.collector.envs.spaces
    engine, ladder = build_evaluation_engine(config, spaces), None
    if config.agents.compete:
        ladder = Ladder(build_network(config, spaces, plan.code, engine))
    evaluator = Evaluator(
        network=trainer.network,
        task=other_task or trainer.collector.envs.task,
        config=config,
        seeds=Seeds(config.run.seed, Purpose.VALIDATION),
        console=console,
        training=None if is_free else trainer.collector,
        obstacle_to_replay=obstacle,
        engine=engine,
        ladder=ladder,
    )
    least = max(config.eval.episodes, num_envs * resolved(config.parallel.workers))
    scores = TrainingScores(directory.episodes, config.eval.every, least, lambda: runner().unlogged)

    def may_end_training() -> bool:
        """Return whether nothing is left to read from the environments, not even a checkpoint."""
        run = runner()
        is_last = run.step >= config.run.total_steps or run.scoreboard.goals_met(config)
        return bool(is_last and plan.task.capabilities.is_vector and not obstacle)

    return PeriodicEvaluation(evaluator, processes, directory, scores, may_end_training, recorders)


def obstacle_to_lending(plan: Plan, callbacks: Sequence[Callback]) -> str:
    """Return why a replay could not bring single environments back.

    It rehearses one even if evaluations are off, since playing may change the user's environment.
    """
    task = plan.task
    if any(map(mentions_envs, callbacks)):
        return "a callback uses the environment"
    if not task.repeats:
        return "the environment does not repeat from a seed"
    is_lent = not choose_placement(plan.config, task).is_separate
    if is_lent and task.is_users and not task.capabilities.is_vector:
        return obstacle_to_replay(task, REHEARSED_STEPS) or ""
    return ""


def evaluate_after_training(evaluate: PeriodicEvaluation, run: RunDirectory, before: State) -> None:
    """Play the evaluation that a finished run has postponed, and add it to the summary.

    `before` is the summary that a resume found. One that had nothing to train keeps its scores.
    """
    summary = run.read_summary()
    scores = before.get(FINAL) if before.get("steps") == summary.get("steps") else None
    if evaluate.was_postponed and summary.get("status") == "finished":
        scores = evaluate.after_training(summary["steps"])
    if scores:
        run.write_summary(summary | {FINAL: scores})
        evaluate.console.say(f"Final evaluation, in held-out episodes: {describe_scores(scores)}.")
