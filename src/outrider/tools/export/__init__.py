"""An agent as one file that runs without Outrider, and plays as well as it was scored."""

from pathlib import Path

import numpy as np

from outrider.config.keys import replace
from outrider.errors import require
from outrider.evaluation.ranking import rank
from outrider.experiment.saved import SavedRun
from outrider.runs.console import Console, describe_scores
from outrider.system.atomic import staged
from outrider.tools.export.c import CSource
from outrider.tools.export.onnx import write_onnx

COMPARED_STEPS, MAX_EPISODES = 20_000, 200  # for each way of acting, but at least eval.episodes


def write_export(
    saved: SavedRun, out: Path, force: bool, greedy: bool | None, console: Console
) -> None:
    """Export an agent that has no fast paths. If `greedy` is None, evaluations decide it."""
    source = CSource(saved) if out.suffix.lower() == ".c" else None
    for package in () if source else ("onnx", "onnxscript"):
        require(package, package, "ONNX export")
    with staged(out, force) as file:
        greedy = _is_greedy_no_worse(saved, console) if greedy is None else greedy
        if source:
            file.write_text(source.text(greedy), "ascii")
            usage = f"Call {source.signature(source.has_offsets)}."
        else:
            inputs, outputs = map(", ".join, write_onnx(saved, greedy, file))
            usage = f"Inputs: {inputs}. Outputs: {outputs}."
    action = "the most likely action" if greedy else "a sample of the policy"
    console.say(f"Wrote {out}, which gives {action}. {usage}")


def _is_greedy_no_worse(saved: SavedRun, console: Console) -> bool:
    """Return whether greedy actions rank at least as high as sampled ones, on the same seeds."""
    if saved.config.eval.greedy:
        return True
    if saved.config.agents.compete:  # an opponent can learn to exploit greedy play
        return False
    try:
        with saved.evaluator() as evaluator:

            def score(greedy: bool, episodes: int) -> dict[str, float]:
                settings = {"eval.greedy": greedy, "eval.episodes": episodes}
                evaluator.config = replace(evaluator.config, settings)
                return evaluator.score()

            sampled = score(False, least := saved.config.eval.episodes)
            count = int(np.clip(COMPARED_STEPS // sampled["length_mean"], 1, MAX_EPISODES))
            sampled = score(False, count) if count > least else sampled
            greedy = score(True, int(sampled["episodes"]))
    except Exception as error:  # export does not need the environment
        console.say(f"Greedy actions could not be scored, so --greedy is not assumed: {error}")
        return False
    console.say(
        f"Over {sampled['episodes']} episodes:\n  greedy actions: {describe_scores(greedy)}"
        f"\n  sampled actions: {describe_scores(sampled)}"
    )
    metric, limit = saved.config.eval.metric, saved.config.env.cost_limit
    ranks = [(rank(scores, metric, limit), scores["return_mean"]) for scores in (greedy, sampled)]
    return ranks[0] >= ranks[1]
