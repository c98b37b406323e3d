"""A sweep file: a config file, with `seeds` and the tables [sweep], and [grid] or [search]."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import ValidationError

from outrider.config.code import Code, code_key
from outrider.config.files import read_preset, read_toml
from outrider.config.keys import flatten, spell
from outrider.config.layers import Layer, merge
from outrider.config.relevance import unmet_needs
from outrider.errors import UsageError, suggest
from outrider.settings import values as v
from outrider.system.references import absolute
from outrider.types import Values

S = TypeVar("S", bound=v.Section)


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

    @classmethod
    def read(cls, path: Path, flags: Values, trust_code: bool) -> Self:
        """`flags` override [sweep]."""
        content = {spell(key): value for key, value in read_toml(path)[0].items()}
        options, grid, search = (_table(content, e, path) for e in ("sweep", "grid", "search"))
        if grid and search:
            raise UsageError(f"{path} has [grid] and [search]. In [search], a list is a choice.")
        options |= {"seeds": content.pop("seeds")} if "seeds" in content else {}
        settings = _validate(SweepSettings, options | flags, f"[sweep] of {path}")
        choices, ranges = {}, {}
        for key, values in flatten(grid or search, str(path)).items():
            if search and isinstance(values, dict):
                ranges[key] = span = _validate(Range, values, f"the range of {key} in {path}")
                if span.low > span.high or (span.log and span.low <= 0):
                    raise UsageError(f"{key} in {path} needs low <= high, and low > 0 with log.")
            elif isinstance(values, list) and values:
                choices[key] = values
            else:
                form = "a list of values" + ", or {low = ..., high = ...}" * bool(search)
                raise UsageError(f"{key} in {path} should be {form}.")
        base = Layer.of(content, str(path)).values
        sweep = cls(path, settings, base, choices, ranges, bool(search), Code(trust_all=trust_code))
        sweep._check()
        return sweep

    def grid(self) -> list[Values]:
        points = itertools.product(*self.choices.values())
        return [dict(zip(self.choices, point, strict=True)) for point in points]

    def cpus_a_run(self) -> int:
        """The most that any trial asks for."""
        needs = [1]
        for key, value in self._every_value():
            layers = self._layers({key: value})
            preset = merge(layers).preset
            config = merge([Layer.from_preset(preset), *layers] if preset else layers)
            needs.append((config.parallel.workers or 1) * (config.run.threads or 1))
        return max(needs)

    def settings_at(self, point: Values) -> Values:
        """Without those that this trial has no use for but another has, like a bonus's weight."""
        others = [point | {key: value} for key, values in self.choices.items() for value in values]
        idle = [set(unmet_needs(merge(self._layers(each)))) for each in (point, *others)]
        layers = self._layers(point)
        algo, unused = merge(layers).algo, idle[0] - set.intersection(*idle)
        values = {key: value for e in layers for key, value in e.for_algorithm(algo).items()}
        return {key: value for key, value in values.items() if key not in unused}

    def _layers(self, point: Values) -> list[Layer]:
        return [Layer(str(self.path), self.base), Layer.of(point, str(self.path))]

    def _check(self) -> None:
        """A mistake should not wait for its trial."""
        if "run.seed" in self.choices | self.ranges and self.settings.seeds:
            raise UsageError(f"{self.path} varies the seed twice. Keep seeds = [...] alone.")
        if len(set(self.settings.seeds)) < len(self.settings.seeds):
            raise UsageError(f"{self.path} lists a seed twice. Keep one of them.")
        for key, value in self._every_value():
            if preset := merge(self._layers({key: value})).preset:
                read_preset(preset)
            if key == "run.time_limit" and value != "none":
                raise UsageError(f"a sweep has no time_limit. Use total_steps in {self.path}.")
            if name := code_key(key):
                self.code.authorize(name, value)
                self.code.typed.add(absolute(str(value)))  # a cluster's nodes remember nothing

    def _every_value(self) -> Iterator[tuple[str, Any]]:
        yield from self.base.items()
        yield from ((key, value) for key, values in self.choices.items() for value in values)
        yield from ((key, end) for key, e in self.ranges.items() for end in (e.low, e.high))


def _table(content: Values, name: str, path: Path) -> Values:
    if not isinstance(table := content.pop(name, {}), dict):
        raise UsageError(f"{name} in {path} should be a table, under a line [{name}].")
    return {spell(key): value for key, value in table.items()}


def _validate(kind: type[S], values: Values, where: str) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[-1]
    key = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        raise UsageError(f"unknown key {key!r} in {where}.{suggest(key, kind.model_fields)}")
    raise UsageError(f"{key} in {where}: {error['msg'].removeprefix('Value error, ').lower()}.")
