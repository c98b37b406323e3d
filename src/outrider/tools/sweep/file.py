"""A sweep file: a config file, with `seeds` and the tables [sweep], and [grid] or [search]."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import ValidationError

from outrider.config.code import Code, code_key, entries
from outrider.config.files import read_preset, read_toml
from outrider.config.keys import flatten, for_algorithm, spell, values_of
from outrider.config.layers import Layer, merge
from outrider.config.migrate import FORMAT, migrate_settings
from outrider.config.relevance import unmet_needs
from outrider.errors import UsageError, suggest
from outrider.settings import values as v
from outrider.settings.running import AIDS
from outrider.system.references import absolute, split_call
from outrider.types import Values

S = TypeVar("S", bound=v.Section)
MAX_RUNS, MAX_SEEDS = 100_000, 10_000
AIDING = ("scout.steps", "imitation.demonstrations", "run.init_from", "run.inherited_aids")


class SweepSettings(v.Section):
    seeds: v.Items[v.Whole] = ()
    """Each trial trains once with each. Empty means the one seed of the settings."""
    metric: v.Text = "episode/return_mean"
    """A key of metrics.jsonl. A trial's score is its last value, averaged over seeds."""
    goal: v.Choice[Literal["max", "min"]] = "max"
    """Which way is better."""
    trials: v.Count = 20
    """Search: how many trials there are in all."""
    prune: bool = True
    """Search: end a trial that is below the median after a quarter, half or three quarters."""
    storage: v.OrNone[v.Text] = None
    """Search: an Optuna storage URL. none keeps an SQLite file in the sweep's folder."""
    jobs: v.OrAuto[v.Size] = None
    """Runs at a time. auto is one a CPU, here or on the cluster."""
    ray: v.OrNone[v.Text] = None
    """The address of a Ray cluster to run on, such as auto or HOST:6379."""


class Range(v.Section):
    low: v.Real
    high: v.Real
    log: bool = False


@dataclass
class SweepFile:
    path: Path
    settings: SweepSettings
    base: Values  # by full key, as are the next two
    choices: dict[str, list[Any]]
    ranges: dict[str, Range]
    is_search: bool
    code: Code  # what its runs may import
    _unused_on_line: dict[str, frozenset[str]] = field(default_factory=dict)
    _distinct: dict[frozenset[str], frozenset[str]] = field(default_factory=dict)  # few, so shared

    @classmethod
    def read(cls, path: Path, flags: Values, trust_code: bool) -> Self:
        """Read and check a sweep file. `flags` override its table [sweep]."""
        content = _table({"": read_toml(path)}, "", path)
        options, grid, search = (
            _table(content, name, path) for name in ("sweep", "grid", "search")
        )
        if grid and search:
            raise UsageError(f"{path} has [grid] and [search]. In [search], a list is a choice.")
        if (
            "seeds" in content
            and options.setdefault("seeds", seeds := content.pop("seeds")) != seeds
        ):
            raise UsageError(f"{path} sets seeds twice. Keep one of them.")
        if str(count := options.get("seeds")).strip().isdecimal() and str(count).strip(" 0"):
            raise UsageError(
                f"seeds = {count} in {path} is ambiguous. List them, as in seeds = [0, 1, 2], or"
                f" write seeds = [{count}] for that one."
            )
        settings = _validate(SweepSettings, options | flags, f"[sweep] of {path}")
        choices, ranges = {}, {}
        for key, values in flatten(grid or search, str(path)).items():
            if search and isinstance(values, dict):
                ends = {
                    end: _end(key, values[end], path) for end in ("low", "high") if end in values
                }
                ranges[key] = span = _validate(
                    Range, values | ends, f"the range of {key} in {path}"
                )
                if span.low > span.high or (span.log and span.low <= 0):
                    raise UsageError(f"{key} in {path} needs low <= high, and low > 0 with log.")
            elif isinstance(values, list) and values:
                choices[key] = values
            else:
                form = "a list of values" + (", or {low = ..., high = ...}" if search else "")
                raise UsageError(f"{key} in {path} should be {form}.")
        base = Layer.of(content, str(path)).values
        code = Code(trust_all=trust_code)
        sweep = cls(path, settings, base, choices, ranges, bool(search), code)
        sweep._refuse_too_many()
        sweep._check()
        return sweep

    def grid(self) -> list[Values]:
        points = itertools.product(*self.choices.values())
        return [dict(zip(self.choices, point, strict=True)) for point in points]

    def cpus_a_run(self) -> int:
        """Return the most CPUs that any trial asks for."""
        needs = [1]
        for key, value in self._every_value():
            layers = self._layers({key: value})
            preset = merge(layers).preset
            config = merge([Layer.from_preset(preset), *layers] if preset else layers)
            needs.append((config.parallel.workers or 1) * (config.run.threads or 1))
        return max(needs)

    def settings_at(self, point: Values) -> Values:
        """Return a trial's settings, without those that only other trials use."""
        migrate_settings(point := dict(point), FORMAT)  # a study keeps those of earlier releases
        layers = self._layers(point)
        algo = merge(layers).algo
        values = {
            key: value for layer in layers for key, value in layer.for_algorithm(algo).items()
        }
        if unused := self._unused_at(point) & values.keys():
            for key in unused - unused.intersection(
                *(self._unused_along(varied, point) for varied in self.choices)
            ):
                del values[key]
        return values

    def _unused_at(self, point: Values) -> frozenset[str]:
        return frozenset(unmet_needs(merge(self._layers(point))))

    def _unused_along(self, key: str, point: Values) -> frozenset[str]:
        """Return the settings that no value of `key` uses. It is cached along the grid's lines."""
        line = repr(point | {key: None})
        if line not in self._unused_on_line:
            unused = self._unused_at(point)
            for value in self.choices[key]:
                unused &= self._unused_at(point | {key: value})
            self._unused_on_line[line] = self._distinct.setdefault(unused, unused)
        return self._unused_on_line[line]

    def _refuse_too_many(self) -> None:
        """Count the runs without building the grid, which could take gigabytes."""
        seeds = len(self.settings.seeds) or 1
        if seeds > MAX_SEEDS:
            raise UsageError(f"{self.path} has {seeds:,} seeds, over the limit of {MAX_SEEDS:,}.")
        runs = seeds * math.prod(map(len, self.choices.values()))
        if runs > MAX_RUNS and not self.is_search:
            raise UsageError(
                f"the grid in {self.path} has {runs:,} runs, over the limit of {MAX_RUNS:,}. List"
                " fewer values or seeds, or sample them with [search] in place of [grid]."
            )

    def _layers(self, point: Values) -> list[Layer]:
        return [Layer(str(self.path), self.base), Layer.of(point, str(self.path))]

    def _check(self) -> None:
        """Raise now for any mistake that would otherwise wait for its trial."""
        try:
            json.dumps([self.base, self.choices])  # as sweep.json will hold them
        except TypeError:
            raise UsageError(f"{self.path} has a bare date or time. Put it in quotes.") from None
        if "run.seed" in self.choices | self.ranges and self.settings.seeds:
            raise UsageError(f"{self.path} varies the seed twice. Keep seeds = [...] alone.")
        if len(set(self.settings.seeds)) < len(self.settings.seeds):
            raise UsageError(f"{self.path} lists a seed twice. Keep one of them.")
        for key, values in () if self.is_search else self.choices.items():
            if len(set(map(repr, values))) < len(values):
                raise UsageError(
                    f"{key} in {self.path} lists a value twice. Each is a trial, so a value that is"
                    " itself a list needs its own brackets: [[64, 64]]."
                )
        if len({self._aids_at({key: value}) for key, value in self._varied() if key in AIDING}) > 1:
            raise UsageError(
                f"{self.path} would rank trials that have restores or demonstrations against trials"
                " that have none. Make a sweep for each."
            )
        for key, value in self._every_value():
            if preset := merge(self._layers({key: value})).preset:
                read_preset(preset)
            if key == "run.time_limit" and value != "none":
                raise UsageError(f"a sweep has no time_limit. Use total_steps in {self.path}.")
            for name, reference in entries(code, value).items() if (code := code_key(key)) else ():
                self.code.authorize(name, reference)
                # A cluster's nodes remember nothing.
                self.code.allowed.add(split_call(absolute(str(reference)))[0])

    @property
    def aids(self) -> frozenset[str]:
        """What every trial has beyond playing the task."""
        return self._aids_at({})

    def _aids_at(self, changes: Values) -> frozenset[str]:
        """Return the aids of the first trial, with these changes."""
        first = {key: values[0] for key, values in self.choices.items()}
        first |= {key: span.low for key, span in self.ranges.items()}
        point = {key: value for key, value in (first | changes).items() if key in AIDING}
        config, source = merge(self._layers(point)), {}
        if config.run.init_from:
            from outrider.runs.directory import RunDirectory  # which imports torch

            source = RunDirectory(Path(config.run.init_from)).read_summary()
        return frozenset([*config.aids, *(aid for aid in AIDS if source.get(f"used_{aid}"))])

    def _every_value(self) -> Iterator[tuple[str, Any]]:
        yield from self.base.items()
        yield from self._varied()

    def _varied(self) -> Iterator[tuple[str, Any]]:
        yield from ((key, value) for key, values in self.choices.items() for value in values)
        yield from (
            (key, end) for key, span in self.ranges.items() for end in (span.low, span.high)
        )


def _table(content: Values, name: str, path: Path) -> Values:
    if not isinstance(table := content.pop(name, {}), dict):
        raise UsageError(f"{name} in {path} should be a table, under a line [{name}].")
    spelled: Values = {}
    for key, value in table.items():
        if spell(key) in spelled:
            raise UsageError(f"{path} sets {spell(key)} twice. Keep one of them.")
        spelled[spell(key)] = value
    return spelled


def _end(key: str, given: Any, path: Path) -> Any:
    """Read one end of a range as its setting would, since 10m may be steps or minutes."""
    if not isinstance(given, str):
        return given
    config = merge([Layer.of({key: given}, str(path))])
    return values_of(config)[for_algorithm(key, config.algo)]


def _validate(kind: type[S], values: Values, where: str) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[-1]
    key = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        raise UsageError(f"unknown key {key!r} in {where}.{suggest(key, kind.model_fields)}")
    raise UsageError(f"{key} in {where}: {error['msg'].removeprefix('Value error, ').lower()}.")
