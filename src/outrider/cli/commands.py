"""One function a command. Each checks what it can before torch is imported."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import outrider
from outrider.config.files import preset_summaries
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.errors import UsageError
from outrider.experiment.request import Request
from outrider.runs.console import describe_scores
from outrider.system.atomic import as_path
from outrider.types import Values


def train(settings: Values, **options: Any) -> None:
    Request.of(settings, options["config"])
    outrider.train(**options, **settings)


def resume(settings: Values, **options: Any) -> None:
    Request.of(settings)
    outrider.resume(**options, **settings)


def eval(_: Values, as_json: bool, **options: Any) -> None:
    with redirect_stdout(sys.stderr):  # whatever an environment prints stays out of the result
        scores = outrider.evaluate(**options)
    if as_json:
        print(json.dumps(scores))
        return
    print(f"{scores['episodes']} episodes: {describe_scores(scores)}.")
    for key, value in scores.items():
        is_said = key in ("episodes", "return_mean", "return_std", "success_rate")
        if not (is_said or value is True):
            print(f"  {key}: {value:.4g}")


def collect(_: Values, **options: Any) -> None:
    outrider.collect(**options)


def export(_: Values, **options: Any) -> None:
    outrider.export(**options)


def report(_: Values, **options: Any) -> None:
    outrider.report(**options)


def sweep(_: Values, file: str, out: str | None, trust_code: bool, **flags: Any) -> None:
    from outrider.tools.sweep.file import SweepFile

    flags = {key: value for key, value in flags.items() if value}
    SweepFile.read(as_path(file), flags, trust_code)
    outrider.sweep(file, out, trust_code=trust_code, **flags)


def publish(_: Values, **options: Any) -> None:
    outrider.publish(**options)


def check(settings: Values) -> None:
    Request.of(settings)
    with redirect_stdout(sys.stderr):
        findings = outrider.check(env := settings.pop("env.id"), **settings)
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
