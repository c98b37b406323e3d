"""What a run has logged so far, and runs grouped over seeds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from outrider.config.keys import setting_at
from outrider.config.layers import Layer, merge
from outrider.config.relevance import unmet_needs
from outrider.config.schema import Config
from outrider.config.sharing import shareable
from outrider.runs.console import describe_aids
from outrider.runs.directory import RunDirectory
from outrider.runs.finding import experiment_of
from outrider.runs.logs import read_rows
from outrider.types import Array, State, Values

COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #6a3d9a #555555".split()  # noqa: SIM905
RESAMPLES = 1000


@dataclass
class History:
    directory: RunDirectory
    settings: Values
    summary: State
    rows: list[State]

    @classmethod
    def read(cls, directory: RunDirectory) -> Self:
        summary = directory.read_summary()
        return cls(
            directory,
            experiment_of(directory),
            summary,
            [*map(_held_out, read_rows(directory.metrics))],
        )

    @property
    def name(self) -> str:
        return str(self.directory.path)

    @property
    def seed(self) -> int:
        return merge([Layer.from_file(self.directory.config)]).run.seed

    @property
    def final_return(self) -> float:
        returns = self.column("episode/return_mean")
        return float(returns[-1]) if len(returns) else -np.inf

    def column(self, key: str) -> Array:
        """Return a metric's values, from the rows that have it."""
        return self.curve(key)[1]

    def curve(self, key: str, against: str = "step") -> tuple[Array, Array]:
        pairs = [(row[against], row[key]) for row in self.rows if key in row and against in row]
        xs, ys = np.array(pairs, float).reshape(-1, 2).T
        return xs, ys


@dataclass
class Group:
    """The seeds of one experiment."""

    runs: list[History]
    share_strings: bool
    label: str = ""
    colour: str = ""

    @property
    def settings(self) -> Values:
        return self.runs[0].settings

    @cached_property
    def shown(self) -> Values:
        """The settings as the page may show them."""
        return self.settings if self.share_strings else shareable(self.settings)

    def name_of(self, run: History) -> str:
        """Return what the page calls a run. Its folder's name may be private."""
        return run.name if self.share_strings else f"seed {run.seed}"

    @cached_property
    def config(self) -> Config:
        return merge([Layer("the run", self.settings)])

    @property
    def aids(self) -> str:
        """Whether its scores come from restores or demonstrations, in words."""
        return describe_aids(self.config.aids)

    @property
    def best(self) -> History:
        return max(self.runs, key=lambda run: run.final_return)


def group_seeds(runs: Sequence[History], share_strings: bool = False) -> list[Group]:
    by_settings: dict[str, Group] = {}
    for run in runs:
        key = json.dumps(run.settings, sort_keys=True, default=str)
        by_settings.setdefault(key, Group([], share_strings)).runs.append(run)
    groups = list(by_settings.values())
    # A setting that only some use follows from another, such as the bonus.
    used = [group.settings.keys() - unmet_needs(group.config) for group in groups]
    telling = [key for key in differences(groups) if all(key in keys for keys in used)]
    telling.sort(key=lambda key: "." in setting_at(key).short or key.startswith("run."))
    for i, group in enumerate(groups):
        keys = telling[:2] or ["algo", "bonus.name"]
        words = ", ".join(f"{setting_at(k).short} {_brief(group.shown.get(k))}" for k in keys)
        group.label = f"{i + 1}: {words}" if len(groups) > 1 else words
        group.label += f" ({group.aids})" if group.aids else ""
        group.colour = COLOURS[i % len(COLOURS)]
    return groups


def differences(groups: Sequence[Group]) -> dict[str, list[str]]:
    """Return each setting that is not the same everywhere, with every group's value as shown."""
    table = {}
    for key in dict.fromkeys(key for group in groups for key in group.settings):
        values = [str(group.settings.get(key, "")) for group in groups]
        shown = [str(group.shown.get(key, "")) for group in groups]
        if len(set(shown)) < len(kinds := [*dict.fromkeys(values)]):  # number those that look alike
            shown = [
                f"{text} ({kinds.index(v) + 1})" for text, v in zip(shown, values, strict=True)
            ]
        if len(kinds) > 1:
            table[key] = shown
    return table


def _brief(value: object) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 32 else f"…{text[-31:]}"


def _held_out(row: State) -> State:
    """Return a row without evaluation scores that are only those of training episodes."""
    if "eval/from_training" not in row:
        return row
    return {key: value for key, value in row.items() if not key.startswith("eval/")}


def interquartile_mean(values: Array) -> Array:
    """Return the mean along the first axis, without the lowest and the highest quarter."""
    cut = len(values) // 4
    mean: Array = np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)
    return mean


def interquartile_band(seeds: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Return the seeds' interquartile mean and its 95% bootstrap interval (Agarwal et al. 2021)."""
    values = np.array(seeds)
    draws = np.random.default_rng(0).integers(len(values), size=(len(values), RESAMPLES))
    low, high = np.percentile(interquartile_mean(values[draws]), [2.5, 97.5], axis=0)
    return interquartile_mean(values), low, high
