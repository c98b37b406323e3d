"""An agent as one ONNX file: raw observations in, ready actions out."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from outrider.config.keys import replace
from outrider.errors import UsageError, require
from outrider.experiment.saved import SavedRun
from outrider.runs.console import Console
from outrider.system.atomic import staged
from outrider.tools.export.graph import Graph

FORMAT = 1
COMPARED_STEPS, MAX_EPISODES = 20_000, 200  # of each way of acting, unless eval.episodes is more


def write_onnx(
    saved: SavedRun, out: Path, force: bool, greedy: bool | None, console: Console
) -> None:
    """`saved` must be without fast paths. With `greedy` at None, play decides."""
    for package in ("onnx", "onnxscript"):
        require(package, package, "ONNX export")
    with staged(out, force) as file:
        greedy = _is_greedy_no_worse(saved, console) if greedy is None else greedy
        inputs, outputs = map(", ".join, _export(Graph(saved, greedy).eval(), file))
    action = "the most likely action" if greedy else "a sample of the policy"
    console.say(f"Wrote {out}, which gives {action}. Inputs: {inputs}. Outputs: {outputs}.")


def _is_greedy_no_worse(saved: SavedRun, console: Console) -> bool:
    """Play the same episodes both ways. Without an environment, act as the run was scored."""
    if saved.config.eval.greedy:
        return True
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
    except Exception as error:  # a graph is worth having, whatever its environment does
        console.say(f"Greedy actions could not be scored, so --greedy is not assumed: {error}")
        return False
    console.say(
        f"Over {sampled['episodes']} episodes, greedy actions score {greedy['return_mean']:.4g}"
        f" and sampled ones {sampled['return_mean']:.4g}."
    )
    return greedy["return_mean"] >= sampled["return_mean"]


def _export(graph: Graph, file: Path) -> tuple[list[str], list[str]]:
    """Write the file, and return the names of its inputs and of its outputs."""
    with _quietly():
        examples, batch = graph.examples(), torch.export.Dim("batch")
        texts = [field.name for field in graph.fields if field.kind == "text"]
        lengths = {name: {1: torch.export.Dim(f"bytes_{i}")} for i, name in enumerate(texts)}
        # An observation may itself have a part that is called state or action.
        outputs = [f"{name}_out" if name in examples else name for name in graph.outputs]
        try:
            program = torch.onnx.export(
                graph,
                (list(examples.values()),),
                input_names=list(examples),
                output_names=outputs,
                dynamic_shapes=([{0: batch, **lengths.get(name, {})} for name in examples],),
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
            raise UsageError(
                f"ONNX cannot express this network ({cause}). Use only exportable operations in"
                " an encoder of your own."
            ) from None
        assert program
        program.model.metadata_props["outrider_format"] = str(FORMAT)
        program.model.metadata_props["greedy"] = str(graph.greedy).lower()
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, with the paths of this machine
            for value in node.outputs:
                if value.name in examples:  # a part may be called view or select, as operations are
                    value.name = f"{node.name}/{value.name}"
        program.save(file, external_data=False)
    return list(examples), outputs


@contextmanager
def _quietly() -> Iterator[Any]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(before)
