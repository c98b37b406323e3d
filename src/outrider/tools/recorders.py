"""The tools that a run is given, to write `eval.video` and `eval.dataset`."""

from outrider.evaluation.periodic import Recorders
from outrider.tools.dataset import record_dataset
from outrider.tools.video import record_video

RECORDERS = Recorders(video=record_video, dataset=record_dataset)
