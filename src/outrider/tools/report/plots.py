"""The report's figures, as SVG."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogFormatter, MaxNLocator, PercentFormatter

from outrider.runs.logs import read_rows
from outrider.tools.report.history import COLOURS, Group, History, interquartile_band
from outrider.types import Array

POINTS, MAP_STAGES, MAX_MAPS = 150, 5, 6
STYLE: Any = {
    "text.parse_math": False,  # names are the user's text
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "figure.constrained_layout.use": True,
}
LEARNING = {
    "episode/return_mean": "Return",
    "episode/success_rate": "Success rate",
    "eval/return_mean": "Evaluation return",
    "eval/rating": "Rating, where random play has 0",
    "eval/win_rate": "Win rate against random play",
    "eval/past_win_rate": "Win rate against earlier selves",
    "episode/length_mean": "Episode length",
    "cost/mean": "Cost of an episode, and its limit",
    "cost/multiplier": "Lagrange multiplier",
}
EXPLORATION = {
    "episode/rooms_total": "Rooms found",
    "episode/rooms_mean": "Rooms per game",
    "episode/score": "Crafter score",
}
SCOUTING = {
    "scout/cells": "Cells in the archive",
    "scout/best_score": "Score of the best trajectory",
    "scout/mastered": "Share of the trajectories mastered",
    "imitation/log_prob": "Log-probability of imitated actions",
}
BONUS = {
    "bonus/raw_mean": "Raw bonus",
    "bonus/scaled_std": "Std of the scaled bonus",
    "bonus/loss": "Loss of the bonus's networks",
}
OPTIMISATION = {
    "train/policy_loss": "Policy loss",
    "train/value_loss": "Value loss",
    "train/explained_variance": "Explained variance",
    "train/kl": "KL per update",
    "train/entropy": "Entropy",
    "train/grad_norm": "Gradient norm",
    "train/policy_lag": "Policy lag",
}
TIME_PARTS = ("simulator", "acting", "bonus", "update", "evaluation", "recording")


class Plot(NamedTuple):
    title: str
    svg: bytes
    is_wide: bool = False


def sections(groups: Sequence[Group]) -> dict[str, list[Plot]]:
    """Return the plots under each heading. What no run has logged is left out."""
    with matplotlib.rc_context(STYLE):
        by_time = dict([*LEARNING.items()][:2])
        found = {
            "Learning": [*_curves(groups, LEARNING), *_curves(groups, by_time, "time/elapsed")],
            "Exploration": [
                *_curves(groups, EXPLORATION),
                *(plot for group in groups[:MAX_MAPS] for plot in (*_map(group), *_rooms(group))),
                *_achievements(groups),
            ],
            "Scouting and imitation": [*_curves(groups, SCOUTING)],
            "Bonus": [*_curves(groups, BONUS)],
            "Optimisation": [*_curves(groups, OPTIMISATION)],
            "Time": [_time_split(groups), *_curves(groups, {"time/sps": "Steps a second"})],
        }
    return {heading: plots for heading, plots in found.items() if plots}


def _curves(
    groups: Sequence[Group], titles: dict[str, str], against: str = "step"
) -> Iterator[Plot]:
    for key, title in titles.items():
        figure = Figure((3.7, 2.5))
        axes = figure.subplots()
        for group in groups:
            if curves := [c for run in group.runs if len((c := run.curve(key, against))[0])]:
                xs, seeds = _align(curves)
                middle, low, high = interquartile_band(seeds)
                axes.fill_between(xs, low, high, color=group.colour, alpha=0.18, linewidth=0)
                axes.plot(xs, middle, "o" if len(xs) == 1 else "-", color=group.colour, lw=1.5)
                if key == "cost/mean":
                    limit = group.runs[0].column("cost/limit")[-1]
                    axes.axhline(limit, color=group.colour, linestyle="--", lw=1)
        if axes.lines:
            axes.grid()
            axes.set(xlabel="steps" if against == "step" else "seconds", xlim=0)
            axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
            if key.endswith(("success_rate", "win_rate", "mastered")):
                axes.set_ylim(-0.03, 1.03)
                axes.yaxis.set_major_formatter(PercentFormatter(1))
            if key.startswith("bonus/") and all(
                np.min(line.get_ydata()) > 0 for line in axes.lines
            ):
                axes.set_yscale("log")  # whose own labels are mathtext, which is off
                axes.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
            if key.endswith("explained_variance"):
                axes.set_ylim(max(axes.get_ylim()[0], -1), 1.03)
            yield Plot(title if against == "step" else f"{title}, by time", _svg(figure))


def _align(curves: Sequence[tuple[Array, Array]]) -> tuple[Array, list[Array]]:
    """Resample curves onto one grid, by averaging. One that ends early keeps its last value."""
    count = min(POINTS, max(len(xs) for xs, _ in curves))
    grid = np.linspace(max(xs[0] for xs, _ in curves), max(xs[-1] for xs, _ in curves), count)
    seeds = []
    for curve in curves:
        parts = min(POINTS, len(curve[0]))
        xs, ys = ([part.mean() for part in np.array_split(axis, parts)] for axis in curve)
        seeds.append(np.interp(grid, xs, ys))
    return grid, seeds


def _map(group: Group) -> Iterator[Plot]:
    rows = [row for run in group.runs for row in read_rows(run.directory.visits)]
    if not rows:
        return
    last = max(row["step"] for row in rows)
    width, height = np.max([np.max(row["cells"], axis=0)[:2] for row in rows], axis=0) + 2
    visits, episodes = np.zeros((MAP_STAGES, height, width)), np.zeros(MAP_STAGES)
    for row in rows:
        stage, (xs, ys, counts) = (row["step"] - 1) * MAP_STAGES // last, np.array(row["cells"]).T
        visits[stage, ys, xs] += counts
        episodes[stage] += row["episodes"]
    figure = Figure((11.4, 2.5))
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="#eceff2")
    for stage, axes in enumerate(figure.subplots(1, MAP_STAGES)):
        shares = np.ma.masked_equal(visits[stage], 0) / max(episodes[stage], 1)
        image = axes.imshow(shares, colours, LogNorm(0.01, 1), interpolation="none")
        axes.set_title(f"to step {(stage + 1) * last // MAP_STAGES:,}", fontsize=9)
        axes.set_axis_off()
    figure.colorbar(image, ax=figure.axes, format=PercentFormatter(1, 0), label="of episodes")
    yield Plot(f"Cells that the agent reached ({group.label})", _svg(figure), True)


def _rooms(group: Group) -> Iterator[Plot]:
    if not any(len(run.column("episode/rooms_total")) for run in group.runs):
        return
    games = [row for run in group.runs for row in read_rows(run.directory.episodes)]
    pairs = np.array([(game["step"], room) for game in games for room in game.get("room_ids", ())])
    if not len(pairs):
        return
    edges = np.linspace(0, pairs[:, 0].max(), min(len(games), 40) + 1)
    played, rooms = np.histogram([game["step"] for game in games], edges)[0], np.unique(pairs[:, 1])
    counts = [np.histogram(pairs[pairs[:, 1] == room, 0], edges)[0] for room in rooms]
    figure = Figure((11.4, 1.4 + 0.16 * len(rooms)))
    axes, shares = figure.subplots(), np.ma.masked_equal(counts, 0) / np.maximum(played, 1)
    image = axes.pcolormesh(edges, np.arange(len(rooms) + 1) - 0.5, shares, vmin=0, vmax=1)
    axes.set(
        xlabel="steps", yticks=range(len(rooms)), yticklabels=[f"room {room}" for room in rooms]
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.colorbar(image, format=PercentFormatter(1), label="of games")
    yield Plot(f"Rooms that the agent reached ({group.label})", _svg(figure), True)


def _achievements(groups: Sequence[Group]) -> Iterator[Plot]:
    prefix = "episode/achievement_"
    having = [group for group in groups if "episode/score" in group.runs[0].rows[-1]]
    keys = sorted(
        {key for group in having for key in group.runs[0].rows[-1] if key.startswith(prefix)}
    )
    if not keys:
        return
    figure, width, scores = Figure((11.4, 3.4)), 0.8 / len(having), []
    axes = figure.subplots()
    for i, group in enumerate(having):
        rates = [100 * _mean_final(group.runs, key) for key in keys]
        axes.bar(np.arange(len(keys)) - 0.4 + (i + 0.5) * width, rates, width, color=group.colour)
        scores.append(f"{_mean_final(group.runs, 'episode/score'):.1f}")
    names = [key.removeprefix(prefix).replace("_", " ") for key in keys]
    axes.set_xticks(range(len(keys)), names, rotation=40, ha="right")
    axes.set(ylim=(0, 100), ylabel="% of episodes")
    axes.set_yscale("symlog", linthresh=0.1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y")
    yield Plot(f"The {len(keys)} achievements (score {', '.join(scores)})", _svg(figure), True)


def _mean_final(runs: Sequence[History], key: str) -> float:
    return float(np.mean([run.rows[-1].get(key, 0) for run in runs]))


def _time_split(groups: Sequence[Group]) -> Plot:
    figure = Figure((3.7, max(2.5, 1 + 0.2 * len(groups))))
    axes, left = figure.subplots(), np.zeros(len(groups))
    parts = (
        [*TIME_PARTS, "scouting"] if any(g.settings["scout.steps"] for g in groups) else TIME_PARTS
    )
    columns = [f"time/{part}" for part in parts]
    seconds = np.array([[sum(r.column(c).sum() for r in g.runs) for g in groups] for c in columns])
    names = [group.label.partition(":")[0] if len(groups) > 1 else "" for group in groups]
    for part, colour, shares in zip(parts, COLOURS, seconds / seconds.sum(0), strict=False):
        axes.barh(names, shares, 0.6, left, color=colour, label=part)
        left += shares
    axes.set(xlim=(0, 1), ylim=(len(groups) - 0.3, -0.7))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return Plot("Where the time went", _svg(figure))


def _svg(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()
