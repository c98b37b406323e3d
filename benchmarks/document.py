"""Write docs/results.md and its plots from the files in `results/`."""

import json
import math
from pathlib import Path
from statistics import median

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from rows import BONUSES, COMPARED, ROWS

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
STYLE = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False}
INTRODUCTION = """# Results

`make results ROWS=NAME` repeats a row or a group (`minigrid`, `control`, `pixels`, `brief`,
`bonus`) and writes this page again. Each row's resolved config and curves are in
[benchmarks/results](../benchmarks/results). A row uses its family's default preset unless it names
a setting. Its figure is the median over seeds, which count from 0. Time is the median for one
seed on one thread, without evaluation, while other work used the other core. The floor is the
figure that the project holds itself to. Rows that missed it, or have not been run, stay listed.
"""
GROUPS = {
    "minigrid": """MiniGrid

Steps until 95% of 200 new episodes succeed (90% for Fetch and GoToDoor, where the mission must be
read). Evaluation begins once 70% of training episodes succeed, and comes every sixtieth of the
budget. The last column is the saved agents' success on 100 episodes of Python's own MiniGrid, which
has other layouts than EnvPool's. MultiRoom also trains on Python's, since most of EnvPool's layouts
of it cannot be solved.

The preset was tuned on KeyCorridorS3R3, DoorKey-8x8, BlockedUnlockPickup and MultiRoom-N6, with a
look at ObstructedMaze-2Dlh. KeyCorridorS6R3 and DoorKey-16x16 were kept out of the tuning.

ObstructedMaze-2Dlhb has a budget and no floor. Under a tenth of its episodes succeed for the first
million steps, while the agent collects the bonus. The later failures are mostly episodes in which
it takes a key of the wrong colour, or moves keys and balls about, and unlocks no door.""",
    "control": """Control

The mean return of 100 new episodes after training, with sampled actions. The `async-ppo` rows run
six workers, which shared the two cores.""",
    "pixels": """Pixels

The mean return of 16 new games; for Crafter its score, and for Montezuma the rooms found. A run
with `stop_at_return` ends when its training return gets there, which the plot shows. The presets
`carracing-default` and `atari-explore` were tuned on CarRacing and on Montezuma alone, so these
rows, of one seed each, are not a held-out test of them.""",
    "brief": """Brief runs

These show only that a game or a reference preset trains. The figure is the mean return of the last
training episodes. A preset whose own task needs many hours gets a quicker task. A PrivateEye game
is so long that each environment finished only one, so its curve is flat.""",
}
MONTEZUMA = """## Montezuma's Revenge

Actions are sticky. The agent has the pixels, the score and the loss of a life, as in any Atari
game, and nothing particular to this one. Rooms are those entered in any finished training game, and
the score is the mean of the last 100. The first reward is always the first key.

With the bonus the agent finds the key and opens a door, but does not keep to it: the score fell
back to 0 twice, and 17 of the last 100 games had the key.
"""
FULL_SCALE = """Published scores in the thousands took 65M to 492M steps.
This command is of that scale, for one GPU. It has not been run.

```sh
outrider train ALE/MontezumaRevenge-v5 --preset atari-rnd --num-envs 512 --total-steps 500M
```
"""
BONUS = """## Bonuses compared

Steps until 90% of 200 new episodes succeed, as the median of three seeds, and how many seeds got
there. Only `--bonus` differs within a row. [Which bonus to use](bonuses.md) draws on this table.
"""


def result_of(name):
    path = HERE / "results" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def steps(count):
    return f"{count / 1e6:.3g}M" if count >= 1e6 else f"{count / 1e3:.0f}k"


def table_row(name):
    row, result = ROWS[name], result_of(name)

    def show(figure):
        return "never" if figure is None else steps(figure) if row.success else f"{figure:,g}"

    task = " ".join([row.env, *(f"`{key}={value}`" for key, value in row.settings.items())])
    cells = [f"`{name}`", task, steps(row.steps), "" if row.floor is None else show(row.floor)]
    if result is None:
        return [*cells, "not run", "", "", row.published]
    runs, figure = result["runs"], result["median"]
    sign = -1 if row.success else 1
    missed = row.floor is not None and (figure is None or sign * figure < sign * row.floor)
    elsewhere = [
        f"{run['success_on_gymnasium']:.0%}" for run in runs if "success_on_gymnasium" in run
    ]
    return [
        *cells,
        f"**{show(figure)}**{' (missed)' * missed}",
        ", ".join(show(run["figure"]) for run in runs),
        f"{median(run['seconds'] for run in runs):,.0f} s",
        row.published or ", ".join(elsewhere),
    ]


def montezuma_row(name):
    if (result := result_of(name)) is None:
        return [f"`{name}`", "not run", "", ""]
    (run,) = result["runs"]
    key = steps(run["first_reward_at"]) if run["first_reward_at"] else "never"
    return [f"`{name}`", f"{run['figure']:g}", f"{run['return']:g}", key]


def bonus_cell(name):
    if (result := result_of(name)) is None:
        return "not run"
    solved = sum(run["figure"] is not None for run in result["runs"])
    return f"{steps(result['median']) if result['median'] else 'never'} ({solved})"


def table(headings, rows):
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *rows]
    )


def draw(axes, name, colour="#0072b2", label=None):
    for i, run in enumerate(result_of(name)["runs"]):
        xs, ys = np.array([point.split(":") for point in run["curve"].split()], float).T
        axes.plot(xs, ys, color=colour, alpha=0.8, lw=1.2, label=None if i else label)
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4))


def plot_group(group, names):
    figure = Figure((9, 1.9 * math.ceil(len(names) / 4)), layout="constrained")
    for i, name in enumerate(names, start=1):
        draw(figure.add_subplot(math.ceil(len(names) / 4), 4, i, title=name), name)
    figure.savefig(DOCS / "plots" / f"{group}.png", dpi=100)
    return f"![Training return against steps, for each seed](plots/{group}.png)"


def plot_headline():
    figure = Figure((6.4, 2.4), layout="constrained")
    axes = figure.add_subplot(
        title="MiniGrid KeyCorridorS3R3, a line a seed", xlabel="steps", ylabel="return"
    )
    draw(axes, "keycorridor-s3r3", label="outrider train (count bonus)")
    draw(axes, "keycorridor-s3r3-none", "#d55e00", "--bonus none")
    axes.legend(frameon=False)
    figure.savefig(DOCS / "plots" / "headline.png", dpi=110)


def page():
    parts = [INTRODUCTION]
    for group, text in GROUPS.items():
        names = [name for name, row in ROWS.items() if row.group == group]
        last = "On Gymnasium" if group == "minigrid" else "Published"
        headings = ["Row", "Task", "Budget", "Floor", "Ours", "Seeds", "Time", last]
        columns = [
            each for each in zip(headings, *map(table_row, names), strict=True) if any(each[1:])
        ]
        headings, *rows = zip(*columns, strict=True)
        parts += [f"## {text}\n", table(headings, rows) + "\n"]
        if done := [name for name in names if result_of(name)]:
            parts.append(plot_group(group, done) + "\n")
    rows = map(montezuma_row, ["montezuma", "montezuma-none"])
    parts += [MONTEZUMA, table(["Row", "Rooms", "Score", "First key"], rows) + "\n", FULL_SCALE]
    rows = [
        [env, steps(budget), *(bonus_cell(f"bonus-{task}-{bonus}") for bonus in BONUSES)]
        for task, (env, budget) in COMPARED.items()
    ]
    processors = sorted({result["cpu"] for result in map(result_of, ROWS) if result})
    parts += [BONUS, table(["Task", "Budget", *BONUSES], rows) + "\n"]
    return "\n".join([*parts, f"Hardware: two cores of {' or '.join(processors)}.\n"])


if __name__ == "__main__":
    (DOCS / "plots").mkdir(exist_ok=True)
    with matplotlib.rc_context(STYLE):
        (DOCS / "results.md").write_text(page())
        plot_headline()
