"""One self-contained HTML page about some runs."""

import base64
import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from outrider.errors import UsageError
from outrider.experiment.saved import SavedRun
from outrider.runs.console import Console, duration
from outrider.runs.finding import find_runs
from outrider.system.atomic import staged
from outrider.tools.report import plots
from outrider.tools.report.diagnoses import diagnose
from outrider.tools.report.history import Group, History, differences, group_seeds
from outrider.tools.report.intervals import interquartile_band
from outrider.tools.report.progress import Played
from outrider.tools.report.scouting import film_best_path
from outrider.tools.video import record_video
from outrider.types import State

MAX_CLIPS, CLIP_FRAMES = 3, 400


def write_report(
    places: Sequence[Path],
    out: Path,
    force: bool,
    trust_code: bool,
    share_strings: bool,
    console: Console,
) -> None:
    """Write the page, and print what it withholds and what looks wrong."""
    runs = find_runs(places)
    histories = [History.read(run) for run in runs]
    if not any(history.rows for history in histories):
        raise UsageError(f"{runs[0].path} has no metrics yet. Wait for its first update.")
    with staged(out, force) as file:
        groups = group_seeds([history for history in histories if history.rows], share_strings)
        played: Played = {}
        findings = [
            (group, run, each)
            for group in groups
            for run in group.runs
            for each in diagnose(run if share_strings else _without_reason(run), trust_code, played)
        ]
        filmed = _best_of_each_kind(groups)
        clips = [(group, *_clip(group, trust_code)) for group in filmed]
        scouted = [group for group in filmed if group.config.scout.steps]
        clips += [(group, *_path_clip(group, trust_code)) for group in scouted]
        templates = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
        templates.filters |= {"duration": duration, "base64": _base64}
        page = templates.get_template("page.html").render(
            title=", ".join(dict.fromkeys(str(group.shown.get("env.id")) for group in groups)),
            groups=groups,
            scores=[_scores(group) for group in groups],
            differences=differences(groups),
            findings=findings,
            empty=[history for history in histories if not history.rows],
            sections=plots.sections(groups),
            clips=clips,
            share_strings=share_strings,
        )
        file.write_text(page, "utf-8")
    lines = [f"{e.label} is {', '.join(run.name for run in e.runs)}" for e in groups if groups[1:]]
    lines += [f"{run.name} has no metrics, and is left out." for run in histories if not run.rows]
    lines += [f"No clip of {group.label}: {note}" for group, clip, note in clips if not clip]
    lines += [f"{run.name}: {each.title}. {each.advice}" for _, run, each in findings]
    console.say("\n".join([*lines, f"Wrote {out}"]))


def _best_of_each_kind(groups: Sequence[Group]) -> list[Group]:
    """Those with restores or demonstrations do not compete with the rest."""
    best = sorted(groups, key=lambda group: -group.best.final_return)
    kinds = sorted({group.aids for group in groups})
    return [group for kind in kinds for group in [e for e in best if e.aids == kind][:MAX_CLIPS]]


def _scores(group: Group) -> State:
    """Each final figure as its interquartile mean over seeds, with the interval's ends."""
    scores = {}
    for name in ("episode/return_mean", "episode/success_rate", "step", "time/elapsed"):
        if finals := [values[-1:] for run in group.runs if len(values := run.column(name))]:
            scores[name.rpartition("/")[2]] = [float(e[0]) for e in interquartile_band(finals)]
    return scores


def _without_reason(run: History) -> History:
    """Return the run without the text of its error, which may quote any path or key."""
    return replace(run, summary=run.summary | {"reason": "Its summary.json has the reason."})


def _clip(group: Group, trust_code: bool) -> tuple[bytes, str]:
    """Return an MP4 of the best run's latest checkpoint and a caption, or why there is none."""
    run = group.best
    try:
        saved = SavedRun.open(run.directory.path, "latest", trust_code)
        with saved.evaluator() as evaluator, tempfile.TemporaryDirectory() as folder:
            record_video(
                evaluator, file := Path(folder) / "clip.mp4", False, saved.overlay(), CLIP_FRAMES
            )
            return file.read_bytes(), f"{group.name_of(run)} at step {saved.checkpoint.step:,}"
    except Exception as error:  # the curves are worth having, whatever an environment does
        filmed = [e for e in run.directory.videos.glob("step-*.mp4") if e.stem[5:].isdecimal()]
        if newest := max(filmed, key=lambda each: each.stat().st_mtime, default=None):
            return newest.read_bytes(), f"{group.name_of(run)}, {newest.stem}"
        return b"", str(error) if isinstance(error, UsageError) else repr(error)


def _path_clip(group: Group, trust_code: bool) -> tuple[bytes, str]:
    run = max(group.runs, key=lambda each: each.column("scout/best_score").max(initial=-math.inf))
    try:
        saved = SavedRun.open(run.directory.path, "latest", trust_code)
        with tempfile.TemporaryDirectory() as folder:
            caption = film_best_path(saved, file := Path(folder) / "path.mp4")
            return file.read_bytes(), caption
    except Exception as error:
        return b"", str(error) if isinstance(error, UsageError) else repr(error)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
