"""Later wins: built-in defaults, preset, config file, flags."""

import re
import reprlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from outrider.config.files import FORMAT, read_preset, read_toml
from outrider.config.keys import flatten, for_algorithm, former_values, nest
from outrider.config.schema import Config
from outrider.errors import UsageError, suggest
from outrider.types import Values

# What a preset had in each older format, where it has changed since.
FORMER_PRESETS: dict[tuple[str, int], Values] = {
    ("minigrid", 1): {"bonus.weight": 0.3, "ppo.ent_coef": 0.05},
    ("atari-explore", 1): {"reward.gamma": 0.999},
    ("crafter", 1): {
        "rollout.num_envs": 8,
        "rollout.num_steps": 512,
        "network.hidden": None,
        "ppo.learning_rate": 3e-4,
        "ppo.minibatch_size": 512,
    },
}

_BRIEF = reprlib.Repr()  # quick for a value of any size
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 80


@dataclass(frozen=True)
class Layer:
    """Settings from one source, each already checked on its own."""

    source: str
    values: Values
    typed: bool = False  # by this user, just now: flags or Python, rather than a file
    implied: Collection[str] = ()  # the keys that come from an older format, and not from a user
    format: int = FORMAT

    @classmethod
    def of(cls, settings: Mapping[str, Any], source: str, typed: bool = False) -> Self:
        """`settings` may state the `format` that they were written in."""
        values = flatten({key: each for key, each in settings.items() if key != "format"}, source)
        layer = cls(source, values, typed)
        _validate(layer.for_algorithm(_algorithm([layer])), source)
        return layer.of_format(settings.get("format", FORMAT))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        settings, version = read_toml(path)
        return cls.of(settings, str(path)).of_format(version)

    @classmethod
    def from_checkpoint(cls, settings: Values) -> Self:
        """A checkpoint holds every setting of its time, so one that it lacks is newer."""
        return cls.of(settings, "the checkpoint").of_format(1)

    @classmethod
    def from_preset(cls, name: str, version: int = FORMAT) -> Self:
        layer = cls.of({**read_preset(name), "preset": name}, f"the preset {name}")
        return replace(layer, values=layer.values | FORMER_PRESETS.get((name, version), {}))

    def of_format(self, version: int) -> Self:
        former = former_values(version)
        implied = former.keys() - self.values
        return replace(self, values=former | self.values, implied=implied, format=version)

    def without(self, key: str, algo: str) -> Self:
        kept = {name: value for name, value in self.for_algorithm(algo).items() if name != key}
        return replace(self, values=kept)

    def for_algorithm(self, algo: str) -> Values:
        return {for_algorithm(key, algo): value for key, value in self.values.items()}


def merge(layers: Sequence[Layer]) -> Config:
    algo = _algorithm(layers)
    values = {key: value for layer in layers for key, value in layer.for_algorithm(algo).items()}
    return _validate(values, "the settings")


def _algorithm(layers: Sequence[Layer]) -> str:
    for layer in reversed(layers):
        if "algo" in layer.values:
            return _validate({"algo": layer.values["algo"]}, layer.source).algo
    return Config().algo


def _validate(values: Values, source: str) -> Config:
    try:
        return Config.model_validate(nest(values))
    except ValidationError as invalid:
        error = invalid.errors()[0]
    key = ".".join(map(str, error["loc"][:2]))
    reason = error["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    if not reason.endswith((".", "?")):
        reason += "."
    if error["type"] == "literal_error":
        reason += suggest(str(error["input"]), re.findall(r"'(.+?)'", error["msg"]))
    raise UsageError(f"{key} cannot be {_BRIEF.repr(values.get(key))} in {source}: {reason}")
