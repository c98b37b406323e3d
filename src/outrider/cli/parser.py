"""The command line's grammar. Each setting is a flag, made from its field."""

import argparse
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, cast

from outrider import __version__
from outrider.config.keys import (
    ALGORITHM,
    SETTINGS,
    SHORT_NAMES,
    full_key,
    general,
    has,
    setting_at,
    spell,
    values_of,
)
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.errors import UsageError, suggest
from outrider.settings.traits import Trait
from outrider.types import Values

ENV_HELP = "a Gymnasium or EnvPool id, module:Id, package.module:make or path/to/file.py:make"
TRUST_HELP = "needed if a file, even your own, names code that you have never typed"
SHARE_HELP = "include your own strings and paths, which may be private and are withheld by default"
WRAPPER_HELP = "in place of the run's own; repeatable, or none"
ANY = "of whichever algorithm is chosen"
SETTING = "setting:"  # marks where argparse stores one
ANSWERS = ("true", "false", "auto", "yes", "no", "on", "off", "1", "0", "t", "f", "y", "n")
DEFAULTS = "A preset may replace these defaults. A number may be 1e6, 500k or 10M."


class MergeKeywords(argparse.Action):
    """A later --env-kwargs is laid over an earlier one."""

    def __call__(self, _: Any, given: Any, value: Any, flag: str | None = None) -> None:
        if (earlier := getattr(given, self.dest, None)) is not None:
            layers = [Layer.of({"env.kwargs": e}, "the command line") for e in (earlier, value)]
            value = merge(layers[:1]).env.kwargs | merge(layers[1:]).env.kwargs
        setattr(given, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        message = re.sub(
            r"argument ([^\s/]+)\S*: expected one argument", r"\1 needs a value", message
        )
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def add_settings(self, is_shown: Callable[[str], bool]) -> None:
        """All are read, so that one which this command cannot take is refused with the reason."""
        common, defaults = self.add_argument_group("common settings", DEFAULTS), values_of(Config())
        section = cache(lambda name: self.add_argument_group(f"more settings: {name}"))
        for key in dict.fromkeys([*SETTINGS, *SHORT_NAMES.values()]):
            setting, name = setting_at(key), key.removeprefix(f"{ALGORITHM}.")
            names = [short for short, full in SHORT_NAMES.items() if full == key] or [name]
            flags = [f"--{each}".replace("_", "-") for each in dict.fromkeys([*names, name])]
            default = "none" if defaults[setting.key] == () else str(defaults[setting.key]).lower()
            text = f"{setting.text} (default: {default})"
            is_common = has(key, Trait.COMMON) and general(key) == key
            group = common if is_common else section(key.partition(".")[0].replace(ALGORITHM, ANY))
            is_switch = setting.field.annotation in (bool, bool | None)
            choices = ["true", "false"] if is_switch else setting.choices
            repeated = "append" if setting.is_list_of_code else "store"
            group.add_argument(
                *flags,
                dest=SETTING + key,
                default=argparse.SUPPRESS,
                metavar=f"{{{','.join(choices)}}}" if choices else "X",
                help=text.replace("%", "%%") if is_shown(key) else argparse.SUPPRESS,
                action=MergeKeywords if key.endswith("kwargs") else repeated,
                **cast(Any, {"nargs": "?", "const": "true"} if is_switch else {}),
            )


def _commands() -> tuple[Parser, dict[str, Parser]]:
    root = Parser(prog="outrider", description="Train on-policy agents, with exploration bonuses.")
    root.add_argument("--version", action="version", version=f"outrider {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> Parser:
        return commands.add_parser(name, help=summary, description=summary)

    train = add("train", "Train an agent.")
    train.usage = "%(prog)s [ENV] [options] [settings]"
    train.add_argument("env", nargs="?", metavar="ENV", help=ENV_HELP)
    train.add_argument("--config", metavar="FILE.toml", help="settings to lay over the preset")
    train.add_argument("--run-dir", metavar="DIR", help="default: runs/ENV-ALGO-TIME-seedN")
    train.add_argument("--resume", metavar="auto", help="continue DIR if it has a checkpoint")
    train.add_settings(lambda key: True)

    resume = add("resume", "Go on from the latest checkpoint. --total-steps N extends a run.")
    resume.usage = "%(prog)s RUN [options] [settings]"
    resume.add_settings(lambda key: has(key, Trait.CHANGEABLE))

    evaluate = add("eval", "Score a saved agent on unseen seeds.")
    evaluate.add_argument("--episodes", metavar="N", help="default: the run's eval.episodes")
    evaluate.add_argument("--backend", metavar="auto|envpool|gymnasium")
    evaluate.add_argument("--device", default="auto", metavar="auto|cpu|cuda|mps")
    evaluate.add_argument(
        "--json", dest="as_json", action="store_true", help="print one JSON object"
    )
    evaluate.add_argument("--video", metavar="FILE", help="also film an episode, as .mp4 or .gif")
    evaluate.add_argument("--render", action="store_true", help="also show one in a window")
    evaluate.add_argument("--overlay", action="store_true", help="draw value and bonus beside it")

    collect = add("collect", "Record episodes as a Minari dataset.")
    collect.add_argument("--episodes", metavar="N", required=True)
    collect.add_argument("--out", metavar="DIR", required=True)

    export = add("export", "Write an agent as ONNX: raw observations in, ready actions out.")
    export.add_argument("--out", metavar="FILE.onnx", required=True)
    export.add_argument(
        "--greedy",
        action=argparse.BooleanOptionalAction,
        help="give the most likely action, or a sample; default: play both, and keep the better",
    )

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
    publish.add_argument("--private", action="store_true", help="only to a private Hub repository")

    check = add("check", "Try an environment and say what would go wrong in training.")
    check.usage = "%(prog)s ENV [settings]"
    check.add_argument("env", metavar="ENV", help=ENV_HELP)
    check.add_settings(lambda key: key.startswith(("env.", "run.seed", "rollout.num_envs")))

    presets = add("presets", "List the presets, or print one as TOML to edit.")
    presets.add_argument("name", nargs="?", metavar="NAME")

    for parser in (resume, evaluate, collect, export):
        parser.add_argument("run", metavar="RUN", help="a run directory")
    for parser in (report, publish):
        parser.add_argument("runs", nargs="+", metavar="RUN", help="a run, or a folder of runs")
    for parser in (evaluate, collect):
        parser.add_argument("--seed", metavar="N")
        parser.add_argument("--env-kwargs", metavar="JSON", action=MergeKeywords)
        parser.add_argument("--max-episode-steps", metavar="N")
        parser.add_argument("--env", help="another task with the same spaces")
    for parser in (evaluate, collect, publish):
        parser.add_argument(
            "--wrapper", dest="wrappers", action="append", metavar="module:Class", help=WRAPPER_HELP
        )
    publish.add_argument("--env", metavar="file.py:make", help="if the run cannot name its own")
    for parser in (evaluate, collect, publish):
        parser.add_argument("--greedy", action="store_const", const=True, help="do not sample")
    for parser in (evaluate, collect, export, publish):
        parser.add_argument("--checkpoint", default="latest", metavar="latest|best|FILE")
        parser.add_argument("--encoder", metavar="module:Class", help="if the run cannot name it")
    for parser in (evaluate, collect, export, report, publish):
        parser.add_argument("--force", action="store_true", help="replace an existing output")
    for parser in (collect, report, publish):
        parser.add_argument("--share-strings", action="store_true", help=SHARE_HELP)
    for parser in (train, resume):
        parser.add_argument("--quiet", action="store_true", help="print only warnings")
    for parser in (train, resume, evaluate, collect, export, report, sweep, publish):
        parser.add_argument("--trust-code", action="store_true", help=TRUST_HELP)
    return root, commands.choices


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any], Values]:
    """The command, its own arguments, and the settings that were given as flags."""
    root, commands = _commands()
    words = list(argv or ["--help"])
    if words[0] in commands:
        words = _respell(words, commands[words[0]]._option_string_actions)
    elif not words[0].startswith("-"):
        root.error(f"unknown command {words[0]!r}.{suggest(words[0], commands)}".rstrip("."))
    given = vars(root.parse_args(words))
    settings = {key.removeprefix(SETTING): given.pop(key) for key in [*given] if SETTING in key}
    if given["command"] in ("train", "check") and (env := given.pop("env")) is not None:
        settings = {"env.id": env, **settings}
    return given.pop("command"), given, settings


def _respell(words: list[str], flags: dict[str, argparse.Action]) -> list[str]:
    """As argparse knows them: it minds case, takes -1e3 for a flag and ENV for a switch's value."""
    own = [flag for flag, action in flags.items() if SETTING not in action.dest]
    switches = {flag for flag, action in flags.items() if action.nargs == "?"}
    spelled: list[str] = []
    for word in words:
        name, equals, value = word.partition("=")
        flag = spell(name).replace("_", "-")
        if word.startswith("--") and flag not in flags:
            if len(own) < len(flags) and not suggest(flag, own, 0.85):
                full_key(flag[2:], "the command line")  # its error names the nearest setting
            raise UsageError(f"unknown option {name}.{suggest(flag, own)}")
        if word.startswith("--"):
            spelled.append(flag + equals + value)
        elif spelled and spelled[-1] in switches and word.lower() not in ANSWERS:
            spelled[-1:] = [f"{spelled[-1]}=true", word]
        elif word.startswith("-") and word != "-h" and spelled[-1] in flags.keys() - own:
            spelled[-1] += f"={word}"
        else:
            spelled.append(word)
    return spelled
