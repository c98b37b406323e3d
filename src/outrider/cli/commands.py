"""One function a command. Each checks what it can before `api` imports torch."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from outrider.config.code import trust_flag
from outrider.config.files import preset_summaries
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.errors import RunError, UsageError
from outrider.experiment.request import Request
from outrider.runs.console import Console, describe_scores
from outrider.system.atomic import as_path
from outrider.types import Values


def train(settings: Values, **options: Any) -> None:
    Request.of(settings, options["config"])
    from outrider import api

    api.train(**options, **settings)


def resume(settings: Values, **options: Any) -> None:
    Request.of(settings)
    from outrider import api

    api.resume(**options, **settings)


def eval(_: Values, as_json: bool, **options: Any) -> None:
    from outrider import api

    with redirect_stdout(sys.stderr):  # whatever an environment prints stays out of the result
        scores = api.evaluate(**options)
    if as_json:
        print(json.dumps(scores))
        return
    print(f"{scores['episodes']} episodes: {describe_scores(scores)}.")
    for key, value in scores.items():
        if key not in ("episodes", "return_mean", "return_std", "success_rate"):
            print(f"  {key}: {value:.4g}")


def collect(_: Values, **options: Any) -> None:
    from outrider import api

    scores, out = api.collect(**options), as_path(options["out"])
    print(f"Wrote {scores['episodes']} episodes to {out}: {describe_scores(scores)}.", end=" ")
    print(f"Load them with:\n  minari.MinariDataset({str(out / 'data')!r})")


def export(_: Values, **options: Any) -> None:
    from outrider import api

    inputs, outputs = map(", ".join, api.export(**options))
    print(f"Wrote {options['out']}. Inputs: {inputs}. Outputs: {outputs}.")


def report(_: Values, runs: list[str], out: str | None, force: bool, trust_code: bool) -> None:
    from outrider import api

    page = as_path(out or Path(runs[0], "report.html"))  # the default is only ever an older report
    print(*api.report(runs, page, force or not out, trust_code), f"Wrote {page}", sep="\n")


def sweep(_: Values, file: str, out: str | None, trust_code: bool, **flags: Any) -> None:
    from outrider.sweeps.file import SweepFile

    read = SweepFile.read(as_path(file), {k: v for k, v in flags.items() if v}, trust_code)
    from outrider.sweeps.driver import Sweep, table

    folder = as_path(out or Path("runs", read.path.stem))
    trials = Sweep(read, folder, Console()).run()
    print("", *table(trials, read.settings.metric), sep="\n")
    if trials[0].status != "finished":
        raise RunError(f"no trial finished. The first failed because {trials[0].reason}")
    print(f"The best settings are in {folder / 'best.toml'}. Next:")
    trust = " --trust-code" * trust_code
    print(f"  outrider report {shlex.quote(str(folder))}{trust}")
    print(f"  outrider train --config {shlex.quote(str(folder / 'best.toml'))}{trust}")


def publish(_: Values, **options: Any) -> None:
    from outrider import api

    trust = trust_flag(api.publish(**options), Path(options["to"]))
    print(f"Published. Next:\n  outrider eval {shlex.quote(options['to'])}{trust}")


def check(settings: Values) -> None:
    Request.of(settings)
    from outrider import api

    with redirect_stdout(sys.stderr):
        findings = api.check(env := settings.pop("env.id"), **settings)
    print(*(f"{finding.level:8} {finding.text}" for finding in findings), sep="\n")
    if findings[0].level == "problem":
        raise UsageError(f"{env} is not ready to train: {findings[0].text}")


def presets(_: Values, name: str | None) -> None:
    summaries = preset_summaries()
    if name is None:
        print("\n".join(f"{name:18} {summary}" for name, summary in summaries.items()))
    else:
        config = merge([Layer.from_preset(name := name.lower().replace("_", "-"))])
        print(f"# {summaries[name]}\n{to_toml(config)}", end="")
