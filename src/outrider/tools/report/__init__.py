"""One self-contained HTML page about some runs."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from outrider.errors import UsageError
from outrider.runs.console import Console, duration
from outrider.runs.finding import find_runs
from outrider.system.atomic import staged
from outrider.tools.report import plots
from outrider.tools.report.baselines import Played
from outrider.tools.report.clips import clips
from outrider.tools.report.diagnoses import diagnose
from outrider.tools.report.history import (
    Group,
    History,
    differences,
    group_seeds,
    interquartile_band,
)
from outrider.types import State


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
            (group, run, finding)
            for group in groups
            for run in group.runs
            for finding in diagnose(
                run if share_strings else _without_reason(run), trust_code, played
            )
        ]
        videos = [*clips(groups, trust_code)]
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
            clips=videos,
            share_strings=share_strings,
        )
        file.write_text(page, "utf-8")
    lines = [f"{g.label} is {', '.join(run.name for run in g.runs)}" for g in groups if groups[1:]]
    lines += [f"{run.name} has no metrics, and is left out." for run in histories if not run.rows]
    lines += [f"No clip of {group.label}: {note}" for group, clip, note in videos if not clip]
    lines += [f"{run.name}: {finding.title}. {finding.advice}" for _, run, finding in findings]
    console.say("\n".join([*lines, f"Wrote {out}"]))


def _scores(group: Group) -> State:
    """Return each final figure's interquartile mean over seeds, and the ends of its interval."""
    scores = {}
    for name in ("episode/return_mean", "episode/success_rate", "step", "time/elapsed"):
        if finals := [values[-1:] for run in group.runs if len(values := run.column(name))]:
            scores[name.rpartition("/")[2]] = [
                float(value[0]) for value in interquartile_band(finals)
            ]
    return scores


def _without_reason(run: History) -> History:
    """Return the run without the text of its error, which may quote any path or key."""
    return replace(run, summary=run.summary | {"reason": "Its summary.json has the reason."})


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
