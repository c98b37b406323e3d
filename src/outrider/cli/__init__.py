"""The `outrider` command: parse the arguments, call a function of `api`, and print the result."""

import gc
import io
import json
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from outrider import api
from outrider.cli.parser import COMMANDS, parse
from outrider.config.files import preset_summaries
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.errors import RunError, UntrustedCodeError, UsageError
from outrider.runs.console import describe_scores
from outrider.system.signals import exit_on, handling, stopping_signals


def script() -> int:
    """Run `main` in a process of its own, where most objects live to the end."""
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack some of the user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 done, 1 failed, 2 the user's mistake, 130 or 143 a signal."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    words = sys.argv[1:] if argv is None else argv
    try:
        with handling(stopping_signals(), exit_on):
            command, options, settings = parse(words)
            printing: Any = {"eval": _evaluate, "check": _check, "presets": _presets}
            (printing.get(command) or COMMANDS[command])(**options, **settings)
    except (UsageError, RunError) as error:
        print(f"outrider: error: {error}", file=sys.stderr)
        if isinstance(error, UntrustedCodeError):
            print(f"  outrider {shlex.join(words)} --trust-code", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _evaluate(as_json: bool, **options: Any) -> None:
    with redirect_stdout(sys.stderr):  # whatever an environment prints stays out of the result
        scores = api.evaluate(**options)
    if as_json:
        print(json.dumps(scores))
        return
    print(f"{scores['episodes']} episodes: {describe_scores(scores)}.")
    for key, value in scores.items():
        is_described = key in ("episodes", "return_mean", "return_std", "success_rate")
        if not (is_described or value is True):
            print(f"  {key}: {value:.4g}")


def _check(**settings: Any) -> None:
    with redirect_stdout(sys.stderr):
        findings = api.check(env := settings.pop("env.id"), **settings)
    print(*(f"{finding.level:8} {finding.text}" for finding in findings), sep="\n")
    if findings[0].level == "problem":
        raise UsageError(f"{env} is not ready to train: {findings[0].text}")


def _presets(name: str | None) -> None:
    summaries = preset_summaries()
    if name is None:
        print("\n".join(f"{name:18} {summary}" for name, summary in summaries.items()))
    else:
        config = merge([Layer.from_preset(name := name.lower().replace("_", "-"))])
        print(f"# {summaries[name]}\n{to_toml(config)}", end="")
