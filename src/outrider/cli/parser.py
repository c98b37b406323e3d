"""The command line's grammar. Any `--name value` that is not a command's own is a setting."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

import outrider
from outrider.config.keys import FIELDS, SHORT_NAMES, for_algorithm, short_name, spell, values_of
from outrider.config.settings import Config
from outrider.core.errors import UsageError, suggest

ENV_HELP = "a Gymnasium or EnvPool id, module:Id, package.module:make or path/to/file.py:make"
TAKE_SETTINGS = ("train", "resume", "check")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(**options, allow_abbrev=False, formatter_class=formatter)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def _commands() -> tuple[_Parser, dict[str, _Parser]]:
    root = _Parser(prog="outrider", description=outrider.__doc__)
    root.add_argument("--version", action="version", version=f"outrider {outrider.__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, epilog: str | None = None) -> _Parser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog)

    train = add("train", "Train an agent.", _settings_help())
    train.add_argument("env", nargs="?", metavar="ENV", help=ENV_HELP)
    train.add_argument("--config", metavar="FILE.toml", help="settings to lay over the preset")
    train.add_argument("--run-dir", metavar="DIR", help="default: runs/ENV-ALGO-TIME-seedN")
    train.add_argument("--resume", metavar="auto", help="continue DIR if it has a checkpoint")

    changeable = "--total-steps N extends the run. Also allowed: --device, --threads, stop\n"
    changeable += "conditions, --workers, and the settings under eval, checkpoint, speed and wandb."
    resume = add(
        "resume", "Go on from the latest checkpoint, or extend a finished run.", changeable
    )

    evaluate = add("eval", "Score a saved agent on unseen seeds.")
    evaluate.add_argument("--episodes", metavar="N", help="default: the run's eval.episodes")
    evaluate.add_argument("--backend", metavar="auto|envpool|gymnasium")
    evaluate.add_argument("--device", default="auto", metavar="auto|cpu|cuda|mps")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")

    evaluate.add_argument("--video", metavar="FILE", help="also film an episode, as .mp4 or .gif")
    evaluate.add_argument("--render", action="store_true", help="also show one in a window")
    evaluate.add_argument("--overlay", action="store_true", help="draw value and bonus beside it")

    collect = add("collect", "Record episodes as a Minari dataset.")
    collect.add_argument("--episodes", metavar="N", required=True)
    collect.add_argument("--out", metavar="DIR", required=True)

    export = add("export", "Write an agent as ONNX: raw observation in, ready action out.")
    export.add_argument("--out", metavar="FILE.onnx", required=True)

    report = add("report", "Write one self-contained page for a run, or comparing runs.")
    report.add_argument("--out", metavar="FILE.html", help="default: report.html in the first RUN")

    sweep = add("sweep", "Run seeds, grids and searches. Run it again to go on.")
    sweep.add_argument("file", metavar="FILE.toml")
    sweep.add_argument("--out", metavar="DIR", help="default: runs/FILE")
    sweep.add_argument("--jobs", metavar="N", help="runs at a time; default: one a CPU")
    sweep.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster")

    publish = add("publish", "Write a model card, weights, settings and a video.")
    publish.add_argument("--to", metavar="DIR|hf://OWNER/NAME", required=True)
    publish.add_argument("--episodes", metavar="N", help="default: the run's eval.episodes")
    publish.add_argument("--private", action="store_true", help="make a new Hub repository private")

    check_options = "Takes --env-kwargs, --max-episode-steps, --backend and --seed."
    check = add(
        "check", "Try an environment and say what would go wrong in training.", check_options
    )
    check.add_argument("env", metavar="ENV", help=ENV_HELP)

    presets = add("presets", "List the presets, or print one as TOML to edit.")
    presets.add_argument("name", nargs="?", metavar="NAME")

    for parser in (resume, evaluate, collect, export):
        parser.add_argument("run", metavar="RUN", help="a run directory")
    for parser in (report, publish):
        parser.add_argument("runs", nargs="+", metavar="RUN", help="a run, or a folder of runs")
    for parser in (evaluate, collect):
        parser.add_argument("--seed", metavar="N")
        parser.add_argument("--env-kwargs", metavar="JSON")
        parser.add_argument("--max-episode-steps", metavar="N")
        parser.add_argument("--env", help="another task with the same spaces")
    publish.add_argument("--env", metavar="file.py:make", help="if the run cannot name its own")
    for parser in (evaluate, collect, publish):
        parser.add_argument(
            "--greedy", action="store_true", default=None, help="take the most likely action"
        )
    for parser in (evaluate, collect, export, publish):
        parser.add_argument("--checkpoint", default="latest", metavar="latest|best|FILE")
        parser.add_argument("--encoder", metavar="module:Class", help="if the run cannot name it")
    for parser in (evaluate, collect, export, report, publish):
        parser.add_argument("--force", action="store_true", help="replace an existing output")
    for parser in (train, resume):
        parser.add_argument("--quiet", action="store_true", help="print only warnings")
    for parser in (train, resume, evaluate, collect, export, report, sweep, publish):
        parser.add_argument(
            "--trust-code", action="store_true", help="import code that a config names"
        )
    return root, commands.choices


def parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The command's own arguments, and the settings that were given as flags."""
    root, commands = _commands()
    if not argv or argv[0].startswith("-"):
        return root.parse_args(argv or ["--help"]), {}
    if argv[0] not in commands:
        root.error(f"unknown command {argv[0]!r}.{suggest(argv[0], commands)}".rstrip("."))
    own_flags = commands[argv[0]]._option_string_actions
    own, settings, words = [argv[0]], {}, list(argv[1:])
    while words:
        word = words.pop(0)
        name, equals, value = word.partition("=")
        flag = spell(name).replace("_", "-")
        if not word.startswith("--"):
            own.append(word)
        elif flag in own_flags:
            own.append(flag + equals + value)
        elif argv[0] not in TAKE_SETTINGS or (
            suggest(flag, own_flags, 0.85) and not _is_setting(flag)
        ):
            raise UsageError(f"unknown option {name}.{suggest(flag, own_flags)}")
        elif equals or (words and not words[0].startswith("--")):
            settings[flag[2:]] = value if equals else words.pop(0)
        elif _is_setting(flag) and not _is_switch(flag):
            raise UsageError(f"{name} needs a value.")
        else:
            settings[flag[2:]] = "true"
    return root.parse_args(own), settings


def _key(flag: str) -> str:
    name = spell(flag[2:])
    return for_algorithm(SHORT_NAMES.get(name, name), "ppo")


def _is_setting(flag: str) -> bool:
    return _key(flag) in FIELDS


def _is_switch(flag: str) -> bool:
    return FIELDS[_key(flag)].annotation in (bool, bool | None)


def _settings_help() -> str:
    lines = ["settings, with the defaults beneath every preset (a number may be 1e6, 500k or 10M):"]
    for key, default in values_of(Config()).items():
        names = dict.fromkeys((key if key == "env.id" else short_name(key), key))
        flags = ", ".join(f"--{name}" for name in names).replace("_", "-")
        description = " ".join((FIELDS[key].description or "").split())
        lines.append(f"  {flags} (default: {str(default).lower()})")
        lines += textwrap.wrap(description, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
