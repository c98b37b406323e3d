"""A snapshot of all that a program can name, as facts to which later releases may only add."""

import json
import re
import tempfile
from pathlib import Path

import gymnasium as gym

import outrider
from compat import handed, using
from compat.members import foreign_bases, members, signature

FLAG = r"--[a-z][\w.-]*"
# Made by the library alone, or by keywords that are the settings.
WITHOUT_SIGNATURE = ("Agent", "Config", "RunError", "UsageError")


def snapshot():
    """Run with a release's code. Later code is asked whether it accepts the last two parts."""
    commands = re.findall(r"^ {4}([a-z]+)\b", using.command("--help"), re.MULTILINE)
    return {
        "commands": dict.fromkeys(commands, "present"),
        "facts": facts(commands),
        "settings": _settings(),
        "short_names": _short_names(),
    }


def facts(commands):
    found = {f"outrider {flag}": "present" for flag in _flags()}
    for command in commands:
        found |= {f"outrider {command} {flag}": "present" for flag in _flags(command)}
    for line in using.command("presets").splitlines():
        found[f"preset {line.partition(' ')[0]}"] = "present"
    return found | _names() | _objects()


def accepts(key, value):
    """Whether a `Config` takes this value, and gives it back."""
    *section, name = key.split(".")
    try:
        config = outrider.Config(**{section[0]: {name: value}} if section else {name: value})
    except (ValueError, outrider.UsageError):
        return False
    return dict(flatten(using.plain(config.model_dump())))[key] == value


def flatten(sections):
    for name, value in sections.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", each) for key, each in value.items())
        else:
            yield name, value


def to_json(parts):
    """One fact a line, so that it can be read and searched."""
    texts = []
    for name, part in parts.items():
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(part[key])}" for key in sorted(part))
        texts.append(f' "{name}": {{\n{lines}\n }}')
    return "{\n" + ",\n".join(texts) + "\n}\n"


def _names():
    found = {}
    for name in outrider.__all__:
        value = getattr(outrider, name)
        found[name] = "present" if name in WITHOUT_SIGNATURE else signature(value)
        for base in foreign_bases(value)[:1] if isinstance(value, type) else ():
            found |= {f"{name} is a {each.__name__}": "present" for each in base.__mro__[:-1]}
    return found


def _objects():
    with tempfile.TemporaryDirectory() as folder:
        found, _ = handed.describe("learned", Path(folder, "learned"))
        more, run = handed.describe("gsde", Path(folder, "gsde"))
        agent = outrider.load(run)
    spaces = agent.observation_space, agent.action_space
    for name, instance in {
        "Agent": agent,
        "Bonus": outrider.Bonus(*spaces),
        "Captions": outrider.Captions(gym.make("minigrid:MiniGrid-Empty-5x5-v0")),
        "Config": outrider.Config(),
        "Loss": outrider.Loss(*spaces, 8),
        "Run": run,
    }.items():
        found |= members(name, instance)
    return more | found


def _option_lines(*command):
    """The flags that begin each line of a help text. One that prose mentions does not count."""
    lines = re.findall(r"^ {2}(-.*?)(?: {2}|$)", using.command(*command, "--help"), re.MULTILINE)
    return [re.findall(FLAG, line) for line in lines]


def _flags(*command):
    return [flag for line in _option_lines(*command) for flag in line]


def _short_names():
    """The key of each, which is in the section ppo where it follows the algorithm."""
    found = {"env": "env.id"}  # the help shows it as a positional argument
    for line in _option_lines("train"):
        if len(names := sorted((flag[2:].replace("-", "_") for flag in line), key=len)) == 2:
            found.setdefault(*names)
    return found


def _settings():
    """Each key with values that it takes: its default, and the words that it chooses among."""
    found = {}
    for key, default in flatten(using.plain(outrider.Config().model_dump())):
        *section, name = key.split(".")
        model = type(getattr(outrider.Config(), section[0])) if section else outrider.Config
        field = model.model_fields[name]
        words = re.findall(r"[a-z][a-z0-9-]*", f"{field.annotation} {field.description}")
        choices = set() if accepts(key, "nonsense") else {e for e in words if accepts(key, e)}
        found[key] = [default, *sorted(choices - {str(default)})]
    return found
