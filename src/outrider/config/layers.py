"""Layers of settings. A later one overrides an earlier: defaults, preset, config file, flags."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from outrider.config.files import read_preset, read_toml
from outrider.config.keys import flatten, for_algorithm, nest
from outrider.config.schema import Config
from outrider.errors import UsageError, suggest
from outrider.types import Values

_BRIEF = reprlib.Repr()  # quick for a value of any size
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 80


@dataclass(frozen=True)
class Layer:
    """Settings from one source, each already checked on its own."""

    source: str
    values: Values
    typed: bool = False  # by this user, just now: flags or Python, rather than a file

    @classmethod
    def of(cls, settings: Mapping[str, Any], source: str, typed: bool = False) -> Self:
        layer = cls(source, flatten(settings, source), typed)
        _validate(layer.for_algorithm(_algorithm([layer])), source)
        return layer

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls.of(read_toml(path), str(path))

    @classmethod
    def from_checkpoint(cls, settings: Values) -> Self:
        return cls.of(settings, "the checkpoint")

    @classmethod
    def from_preset(cls, name: str) -> Self:
        return cls.of({**read_preset(name), "preset": name}, f"the preset {name}")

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
