"""One function a command. Each checks its input before it imports torch."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

from outrider.api.request import Request
from outrider.config.files import preset_summaries
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.core.errors import UsageError
from outrider.runs.view import View, describe_scores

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
