"""The command line's grammar. Its flags are made from the functions of `api`, and from settings."""

import argparse
import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, cast

from outrider import __version__, api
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

COMMANDS: dict[str, Callable[..., Any]] = {
    "train": api.train,
    "resume": api.resume,
    "eval": api.evaluate,
    "collect": api.collect,
    "import": api.import_agent,
    "export": api.export,
    "report": api.report,
    "sweep": api.sweep,
    "publish": api.publish,
    "check": api.check,
}
SHOWN_SETTINGS: dict[str, Callable[[str], bool]] = {
    "train": lambda key: True,
    "resume": lambda key: has(key, Trait.CHANGEABLE),
    "check": lambda key: key.startswith(("env.", "run.seed", "rollout.num_envs")),
}
PYTHON_ONLY = ("callback", "more", "settings")
ANY = "of whichever algorithm is chosen"
SETTING = "setting:"  # marks where argparse stores one
ANSWERS = ("true", "false", "auto", "yes", "no", "on", "off", "1", "0", "t", "f", "y", "n")
DEFAULTS = "A preset may replace these defaults. A number may be 1e6, 500k or 10M."


class MergeKeywords(argparse.Action):
    """Merges a later --env-kwargs into an earlier one."""

    def __call__(self, _: Any, given: Any, value: Any, flag: str | None = None) -> None:
        if (earlier := getattr(given, self.dest, None)) is not None:
            layers = [
                Layer.of({"env.kwargs": text}, "the command line") for text in (earlier, value)
            ]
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

    def add_parameters(self, function: Callable[..., Any]) -> None:
        """Add the function's first parameter as a positional argument, and the others as flags."""
        first, *others = inspect.signature(function).parameters.values()
        count = "+" if first.name == "runs" else "?" if first.default is None else None
        name, text = first.name, _help_for(function, first.name)
        self.add_argument(name, nargs=count, metavar=name.upper().removesuffix("S"), help=text)
        for parameter in others:
            if (name := parameter.name) in PYTHON_ONLY:
                continue
            flag = name.replace("_", "-")
            options: Values = {"default": argparse.SUPPRESS, "dest": name}
            if parameter.annotation == "bool":
                options["action"] = "store_true"
            elif parameter.annotation == "bool | None":
                options["action"] = argparse.BooleanOptionalAction
            elif name == "env_kwargs":
                options |= {"action": MergeKeywords, "metavar": "JSON"}
            elif name == "wrappers":
                flag, options = "wrapper", options | {"action": "append", "metavar": "module:Class"}
            options["required"] = parameter.default is parameter.empty
            self.add_argument(f"--{flag}", help=_help_for(function, name), **options)

    def add_settings(self, is_shown: Callable[[str], bool]) -> None:
        """Add every setting, so that one which this command cannot take is refused by name."""
        common, defaults = self.add_argument_group("common settings", DEFAULTS), values_of(Config())
        section = cache(lambda name: self.add_argument_group(f"more settings: {name}"))
        for key in dict.fromkeys([*SETTINGS, *SHORT_NAMES.values()]):
            setting, name = setting_at(key), key.removeprefix(f"{ALGORITHM}.")
            names = [short for short, full in SHORT_NAMES.items() if full == key] or [name]
            flags = [f"--{word}".replace("_", "-") for word in dict.fromkeys([*names, name])]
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
    for name, function in COMMANDS.items():
        summary = (function.__doc__ or "").partition("\n")[0]
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.add_parameters(function)
        if name in SHOWN_SETTINGS:
            argument = {"train": "[ENV]", "resume": "RUN", "check": "ENV"}[name]
            parser.usage = f"%(prog)s {argument} [options] [settings]"
            parser.add_settings(SHOWN_SETTINGS[name])
    commands.choices["eval"].add_argument(
        "--json", dest="as_json", action="store_true", help="Print one JSON object."
    )
    summary = "List the presets, or print one as TOML to edit."
    presets = commands.add_parser("presets", help=summary, description=summary)
    presets.add_argument("name", nargs="?", metavar="NAME")
    return root, commands.choices


def _help_for(function: Callable[..., Any], parameter: str) -> str | None:
    """Return a parameter's entry in this docstring, or in another that the docstring refers to."""
    own = api.train if function is api.check else function
    pattern = rf"^ {{4}}{parameter}: (.*(?:\n {{8}}.*)*)"
    for source in (own, api.evaluate, api.report, api.train):
        if entry := re.search(pattern, inspect.getdoc(source) or "", re.MULTILINE):
            return " ".join(entry[1].split()).partition(" In Python,")[0].replace("`", "")
    return None


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any], Values]:
    """Return the command, its own arguments, and the settings that were given as flags."""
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
    """Respell words for argparse, which minds case, and mistakes -1e3 and a switch before ENV."""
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
