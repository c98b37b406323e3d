"""What the user asked for, checked as far as it can be before anything heavy is imported."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from outrider.config.code import Code, code_key
from outrider.config.files import read_preset
from outrider.config.keys import flatten
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.system.atomic import as_path
from outrider.types import PathLike, Values

# The callables that each run of this process was given. A lambda is in no config, yet
# `evaluate(run)` should work straight after `train(lambda: ...)`.
_given_to_run: dict[Path, dict[str, Any]] = {}


@dataclass
class Request:
    layers: list[Layer]  # the config file, if any, and then flags or keywords
    code: Code

    @classmethod
    def of(
        cls, settings: Values, config: Config | PathLike | None = None, trust_code: bool = False
    ) -> Self:
        request = cls([], Code(trust_all=trust_code))
        if isinstance(config, Config):
            # A Config may be a whole saved one, so like a file it may hold settings that are idle.
            request._add(config.model_dump(exclude_unset=True), "the Config", typed=False)
        elif isinstance(config, str | os.PathLike):
            request.layers.append(Layer.from_file(as_path(config)))
        elif config is not None:
            raise UsageError("config should be an outrider.Config or the path of a TOML file.")
        request._add(settings, "the arguments", typed=True)
        if preset := merge(request.layers).preset:
            read_preset(preset)
        return request

    def _add(self, settings: Values, source: str, typed: bool) -> None:
        values = flatten(settings, source)
        for key, value in values.items():
            is_made = hasattr(value, "observation_space") and not isinstance(value, type)
            if key == "env.id" and is_made:
                raise UsageError(
                    "got an environment, but training needs several. Pass a function or class"
                    " that makes one, such as lambda: MyEnv()."
                )
            if name := code_key(key):
                values[key] = self.code.take(name, value)
            elif key == "run.init_from" and str(value).lower() != "none":
                values[key] = str(as_path(value).resolve())
        self.layers.append(Layer.of(values, source, typed))

    def recall_callables(self, run: Path, only: str | None = None) -> None:
        """Bring back what this process gave the run before, unless something else is named now."""
        named = {code_key(key) for layer in self.layers for key in layer.values}
        for key, given in _given_to_run.get(run.resolve(), {}).items():
            if key not in named and only in (None, key):
                self.code.given[key] = given

    def keep_callables(self, run: Path) -> None:
        _given_to_run[run.resolve()] = self.code.given
