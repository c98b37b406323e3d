"""What the user asked for, checked as far as it can be before anything heavy is imported."""

import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Self

from outrider.config.code import Code, code_key, entries, setting_of
from outrider.config.files import MAX_BYTES, read_preset
from outrider.config.keys import flatten, is_section, setting_at, values_of
from outrider.config.layers import Layer, merge
from outrider.config.schema import Config
from outrider.config.sharing import flags_to_give, is_withheld, laid_over, refuse_withheld
from outrider.errors import UsageError
from outrider.experiment.arguments import is_environment, path_for, refuse_as_environment, saved_at
from outrider.settings import keywords
from outrider.system.atomic import as_path
from outrider.system.references import UNNAMED, Instance, forget_edited_files, is_given_again
from outrider.types import PathLike, Values

AN_AGENT = "<an agent>"  # in the place of the path of `init_from`
MAX_KWARGS_BYTES = MAX_BYTES - 16 * 1024  # so that the run can read its own config.toml

# The callables that each run of this process was given. A lambda is in no config, yet
# `evaluate(run)` should work straight after `train(lambda: ...)`.
_given_to_run: dict[Path, dict[str, Any]] = {}


@dataclass
class Request:
    layers: list[Layer]  # the config file, if any, and then flags or keywords
    code: Code
    source: Any = None  # an `Agent` that was given as `init_from`

    @classmethod
    def of(
        cls, settings: Values, config: Config | PathLike | None = None, trust_code: bool = False
    ) -> Self:
        forget_edited_files()  # only between commands, so that a run keeps to one version
        request = cls([], Code(trust_all=trust_code))
        if isinstance(config, Config):
            # A Config may be a whole saved one, so like a file it may hold settings with no effect.
            request._add(config.model_dump(exclude_unset=True), "the Config", typed=False)
        elif isinstance(config, str | os.PathLike):
            request.layers.append(Layer.from_file(as_path(config)))
            request.code.runs.add(as_path(config).parent)
        elif config is not None:
            raise UsageError("config should be an outrider.Config or the path of a TOML file.")
        request._add(settings, "the arguments", typed=True)
        request._fill_withheld()
        asked = merge(request.layers)
        for key in flags_to_give(asked):
            refuse_withheld(key, values_of(asked)[key])
        if asked.preset:
            read_preset(asked.preset)
        if asked.run.init_from:
            _refuse_without_arguments_of(saved_at("init_from", asked.run.init_from), asked)
        stored = [values_of(asked)[key] for key in ("env.kwargs", "eval.env_kwargs")]
        if sum(len(json.dumps(kwargs)) for kwargs in stored if kwargs) > MAX_KWARGS_BYTES:
            raise UsageError(
                f"env_kwargs is over the limit of {MAX_KWARGS_BYTES // 1024} KiB. Keep the data in"
                " a file, and pass its path."
            )
        return request

    def _add(self, settings: Values, source: str, typed: bool) -> None:
        if "format" in settings:
            raise UsageError(
                "these keywords come from a config file, since they have its format. Pass the"
                ' file itself: config="config.toml".'
            )
        refuse_as_environment(settings.get("env"))  # a Config would pass for its section
        values = flatten(settings, source)
        alone = flatten({k: v for k, v in settings.items() if not is_section(k, v)}, source)
        for key, value in values.items():
            if key in ("env.id", "eval.env"):
                refuse_as_environment(value)
                value = Instance(value) if is_environment(value) else value
            if name := code_key(key):
                take = partial(self._take, is_typed=typed and key in alone)
                if setting_at(key).is_list_of_code:
                    listed = entries(name, value if isinstance(value, list | tuple) else [value])
                    values[key] = [take(*entry) for entry in listed.items()]
                else:
                    values[key] = take(name, value)
            elif key == "imitation.demonstrations" and str(value).lower() != "none":
                values[key] = str(path_for("demonstrations", value).resolve())
            elif key == "run.init_from" and hasattr(value, "predict"):
                self.source, values[key] = value, AN_AGENT
            elif key == "run.init_from" and str(value).lower() != "none":
                values[key] = str(saved_at("init_from", value).resolve())
        self.layers.append(Layer.of(values, source, typed))

    def _fill_withheld(self) -> None:
        """Lay arguments over a published config's, which they would otherwise replace."""
        file, own = merge(self.layers[:-1]), self.layers[-1].values
        was = file.env.id or ""
        if not (is_given_again(str(own.get("env.id", was)), was) or was.startswith(UNNAMED)):
            return
        for key, saved in (
            ("env.kwargs", file.env.kwargs),
            ("eval.env_kwargs", file.eval.env_kwargs),
        ):
            if key in own and is_withheld(saved):
                own[key] = laid_over(saved, keywords.read(own[key]))

    def _take(self, key: str, value: Any, is_typed: bool) -> Any:
        text = os.fspath(value) if isinstance(value, PurePath) else value
        return self.code.take(key, text, is_typed)

    def recall_callables(
        self, run: Path, only: str | None = None, more: Values | None = None
    ) -> None:
        """Bring back what this process gave the run before, unless something else is named now."""
        self.code.runs.add(run.parent.parent if run.is_file() else run)  # RUN/checkpoints/FILE
        named = {code_key(key) for layer in self.layers for key in layer.values}
        for key, given in (_given_to_run.get(run.resolve(), {}) | (more or {})).items():
            if setting_of(key) not in named and only in (None, key):
                self.code.given[key] = given

    def keep_callables(self, run: Path) -> None:
        _given_to_run[run.resolve()] = self.code.given
        self.code.remember_for(run)


def _refuse_without_arguments_of(source: Path, asked: Config) -> None:
    """Refuse to go on from a published agent in its own environment, without what was withheld."""
    folder = source.parent if source.is_file() else source
    if (folder / "model.safetensors").exists() and (folder / "config.toml").exists():
        theirs = merge([Layer.from_file(folder / "config.toml")]).env
        if is_given_again(asked.env.id or "", theirs.id or ""):
            refuse_withheld("env.kwargs", laid_over(theirs.kwargs, asked.env.kwargs))
