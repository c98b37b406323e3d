"""A saved agent's episodes as a dataset."""

import re
from pathlib import Path

from outrider.api.saved import Saved
from outrider.core.types import Metrics
from outrider.runs.atomic import staged
from outrider.runs.view import View


def collect(saved: Saved, source: str, out: Path, force: bool, view: View) -> Metrics:
    """`source` names the checkpoint in the metadata. Gives the scores of the episodes."""
    name = re.sub(r"[^-\w]+", "-", out.resolve().name) or "dataset"
    dataset_id = name if re.search(r"-v\d+$", name) else f"{name}-v0"  # Minari's form
    metadata = {"checkpoint": source, "checkpoint_step": saved.steps}
    with staged(out, force) as folder, saved.evaluator() as evaluator, view.bar("Playing") as bar:
        return evaluator.record(folder, dataset_id, metadata, bar)
