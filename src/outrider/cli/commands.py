"""One function a command. Each checks its input before it imports torch."""

import json
import shlex
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from outrider.api.request import PathLike, Request, as_path
from outrider.config.files import preset_summaries
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.core.errors import RunError, UsageError
from outrider.runs.view import View, describe_scores

if TYPE_CHECKING:
    from outrider.api.saved import Saved

FLAGS = "the command line"


def train(arguments: Namespace, settings: dict[str, Any]) -> int:
    if arguments.env is not None:
        settings = {"env": arguments.env, **settings}
    request = Request.of(settings, arguments.config, arguments.trust_code, FLAGS)
    from outrider.api.training import start

    start(request, arguments.run_dir, arguments.resume, None, View(arguments.quiet))
    return 0


def resume(arguments: Namespace, settings: dict[str, Any]) -> int:
    request = Request.of(settings, None, arguments.trust_code, FLAGS)
    from outrider.api.training import carry_on

    carry_on(request, arguments.run, None, View(arguments.quiet))
    return 0


def eval(arguments: Namespace, settings: dict[str, Any]) -> int:
    from outrider.api.saved import evaluate

    options = {
        key: value for key, value in vars(arguments).items() if key not in ("command", "json")
    }
    with redirect_stdout(sys.stderr):  # whatever an environment prints stays out of the result
        scores = evaluate(**options)
    if arguments.json:
        print(json.dumps(scores))
        return 0
    print(f"{scores['episodes']} episodes: {describe_scores(scores)}.")
    for key, value in scores.items():
        if key not in ("episodes", "return_mean", "return_std", "success_rate"):
            print(f"  {key}: {value:.4g}")
    return 0


def collect(arguments: Namespace, settings: dict[str, Any]) -> int:
    from outrider.results.collect import collect

    saved, out = _open_saved(arguments, arguments.run), as_path(arguments.out)
    source = f"{Path(arguments.run).resolve().name}/{Path(arguments.checkpoint).name}"
    scores = collect(saved, source, out, arguments.force, View())
    print(
        f"Wrote {scores['episodes']} episodes to {out}: {describe_scores(scores)}. Load them with:"
    )
    print(f"  minari.MinariDataset({str(out / 'data')!r})")
    return 0


def export(arguments: Namespace, settings: dict[str, Any]) -> int:
    from outrider.results.export import PLAIN, export

    saved = _open_saved(arguments, arguments.run, **PLAIN)
    inputs, outputs = export(saved, as_path(arguments.out), arguments.force)
    print(f"Wrote {arguments.out}. Inputs: {', '.join(inputs)}. Outputs: {', '.join(outputs)}.")
    return 0


def report(arguments: Namespace, settings: dict[str, Any]) -> int:
    from outrider.results.finding import find_runs
    from outrider.results.report import write_report

    runs = find_runs(arguments.runs)
    out = as_path(arguments.out or Path(arguments.runs[0], "report.html"))
    # The default page is only ever an older report.
    for line in write_report(runs, out, arguments.force or not arguments.out, arguments.trust_code):
        print(line)
    print(f"Wrote {out}")
    return 0


def sweep(arguments: Namespace, settings: dict[str, Any]) -> int:
    from outrider.results.sweep.file import SweepFile

    flags = {key: value for key in ("jobs", "ray") if (value := getattr(arguments, key))}
    file = SweepFile.read(as_path(arguments.file), flags, arguments.trust_code)
    from outrider.results.sweep.driver import Sweep, table

    folder = as_path(arguments.out or Path("runs", file.path.stem))
    trials = Sweep(file, folder, View()).run()
    print("", *table(trials, file.settings.metric), sep="\n")
    if trials[0].status != "finished":
        raise RunError(f"no trial finished. The first failed because {trials[0].reason}")
    print(f"The best settings are in {folder / 'best.toml'}. Next:")
    print(f"  outrider report {shlex.quote(str(folder))}")
    print(f"  outrider train --config {shlex.quote(str(folder / 'best.toml'))}")
    return 0


def publish(arguments: Namespace, settings: dict[str, Any]) -> int:
    from outrider.results.finding import find_runs
    from outrider.results.publish import publish

    runs, open_saved = find_runs(arguments.runs), partial(_open_saved, arguments)
    publish(runs, open_saved, arguments.to, arguments.force, arguments.private, View())
    print(f"Published. Next:\n  outrider eval {shlex.quote(arguments.to)}")
    return 0


def _open_saved(arguments: Namespace, run: PathLike, **settings: Any) -> "Saved":
    from outrider.api.saved import Saved

    given = vars(arguments)
    settings |= {key: given.get(key) for key in ("env", "encoder", "seed", "env_kwargs")}
    settings |= {f"eval.{key}": given.get(key) for key in ("episodes", "greedy")}
    settings |= {"max_episode_steps": given.get("max_episode_steps"), "device": "cpu"}
    return Saved.open(run, arguments.checkpoint, arguments.trust_code, **settings)


def check(arguments: Namespace, settings: dict[str, Any]) -> int:
    request = Request.of({"env": arguments.env, **settings}, source=FLAGS)
    from outrider.api.checking import check_env

    with redirect_stdout(sys.stderr):
        findings = check_env(request)
    for finding in findings:
        print(f"{finding.level:8} {finding.text}")
    if problems := [finding for finding in findings if finding.level == "problem"]:
        raise UsageError(f"{arguments.env} is not ready to train: {problems[0].text}")
    return 0


def presets(arguments: Namespace, settings: dict[str, Any]) -> int:
    summaries = preset_summaries()
    if arguments.name is None:
        print("\n".join(f"{name:18} {summary}" for name, summary in summaries.items()))
    else:
        config = merge([Layer.from_preset(name := arguments.name.lower().replace("_", "-"))])
        print(f"# {summaries[name]}\n{to_toml(config)}", end="")
    return 0
