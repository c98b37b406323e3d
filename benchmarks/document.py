"""Write docs/results.md and its plots from `results/suite.json` and `learning.json`."""

import math
from statistics import median

import matplotlib
import numpy as np
import records
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter
from rows import COMPARED, HELD_OUT, METHODS, ROWS, VARIANTS
from suite_scores import TITLES, ablation, by_side, median_of, normalized, summary
from suite_tasks import HELD_OUT as HELD_OUT_TASKS
from suite_tasks import QUICK, RARE, RARE_HELD_OUT, TASKS, TUNING
from workloads import markdown

DOCS = records.ROOT / "docs"
RESULTS, SUITE_RESULTS = records.load("learning"), records.load("suite")
STYLE = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False}
SUITE = """# Results

This page shows how well Outrider learns, and [Performance](performance.md) shows how fast it runs.

## With no tuning

`make suite` trains on thirty third-party tasks, with no setting but the budget. The defaults were
chosen on one half, and on small toys. The other half is the fairer test: no setting was compared on
it, though it has been scored again after changes that were chosen elsewhere.

A task's score is the last checkpoint's mean return on new episodes, with sampled actions, scaled so
that random play has 0 and a good published agent about 1. A side's score is the interquartile mean
over tasks and seeds. In brackets is a 95% bootstrap interval, which draws both anew. Minutes are
CPU time on one thread for all fifteen tasks, while other work used a second core. The last column
is the median over tasks of the time until Outrider's training return reaches the one with which
that side ends, as a share of that side's time. Stable-Baselines3 has its PPO's defaults, no
action masks, and one seed, so its interval draws only tasks.

The held-out half:

{held_out}

![Normalised training return against CPU time, on the held-out tasks](plots/suite.png)

The tuning half:

{tuning}

Each task's median return, with its seeds' returns in brackets:

{tasks}

Commits: {commits}.

### What each part of the recipe gives

`make suite ARGS="ablation --tasks quick"` takes one part at a time out of
[the default recipe](methods.md#the-default-recipe), on eleven tasks of the tuning half. No other
setting is tuned anew. With one seed, an interval draws only tasks, and the largest fall is partly
chance.

{ablation}

### Where reward is rare

`make suite ARGS="--tasks rare"` trains on tasks where [`--bonus auto`](bonuses.md) explores,
again with no setting but the budget. The method was chosen on those that are not held out. `Lock`,
`Rooms` and `Dodge` are in `benchmarks/rare_tasks.py`. `Dodge` and `CartPole-penalty` have only
penalties, so there the bonus can only do harm, and the best return is 0.

These budgets are short, so some seeds fail. Of 21 seeds, 19 solved `Rooms-noise`. Of 29, 26 scored
over 0.65 on FrozenLake8x8, and with the default 300k steps each of the first five scored over 0.8.

{rare}
"""
INTRODUCTION = """## Other tasks

Each row trains on one environment, with the [preset](settings.md) of hyperparameters that Outrider
picks for it. Any setting that a row changes is shown beside the environment. Rows that failed, or
that have not been run, stay listed.

| Column | Meaning |
| --- | --- |
| Budget | The most environment steps that a run may take. |
| Result | The median over seeds. Each section says what it measures. |
| Seeds | Each seed's result, from seed 0. It is left out where there is only one seed. |
| Time | The median time to train one seed on one thread, without evaluation. Other work shared the cores, so an idle machine is quicker. |
| Commit | The commit whose code gave the result. With †, it is the commit that recorded the result, which is of 0.2.0 or of code before it. |

The plots show the first seed's mean training return.

`make results ROWS=NAME` trains a row again and rewrites this page. `NAME` can also be a group:
`minigrid`, `families`, `control`, `memory`, `pixels`, `games`, `scouting`, `bonus` or
`variants`. `benchmarks/results/learning.json` has each row's `outrider train` command, its curve and
its processor, which is one of: {processors}.
"""  # noqa: E501
GROUPS = {
    "minigrid": """MiniGrid

The result is the number of steps until 95% of 200 held-out episodes succeed, or 90% for Fetch,
GoToDoor and ObstructedMaze-Full. Evaluation begins once 70% of training episodes succeed. It then
repeats after every sixtieth of the budget, on the same 200 layouts. The first evaluation that
passes counts, so the result is somewhat optimistic.

Training uses EnvPool's implementation of MiniGrid. "On Gymnasium" is a separate test: each saved
agent's success rate over 100 episodes of the `minigrid` package, which generates other layouts.
Two tasks also train on that package: MultiRoom, because most of EnvPool's layouts cannot be solved,
and ObstructedMaze-1Dlhb, because EnvPool's grid has another size.

The preset was tuned on KeyCorridorS3R3, DoorKey-8x8, BlockedUnlockPickup, MultiRoom-N6 and the
ObstructedMaze tasks. The other rows, and all of the next table, were kept out of the tuning.

A curve begins once every environment has had time to reach its time limit. Before that, only
successful episodes have ended, so the mean return would be too high.""",
    "families": """Other MiniGrid families, and BabyAI

These are one task from each MiniGrid family that has a goal, and ten BabyAI levels, with the same
preset and one seed. The result is the number of steps until 90% of 200 held-out episodes succeed.
A run that never got there shows its last success rate.

The preset's policy is not recurrent, which explains the failures. Memory shows its cue only at the
start of an episode, and in FourRooms and the maze an agent must remember where it has been. In
trials of one seed with `--memory gru`, falling rates and the default recipe's λs, training success
reached about 89% in FourRooms and 75% in the maze, and stayed at chance in Memory.""",
    "control": """Control

The result is the mean return of 100 new episodes after training, with sampled actions. The
`async-ppo` preset runs six workers, which shared two cores.""",
    "memory": """Memory

The result is the mean return of 100 new episodes after training, with sampled actions. In POPGym's
RepeatPreviousEasy the agent must name the suit of an earlier card: guessing scores -0.5, and the
best is 1. In MiniGrid's Memory it must walk to the object that it saw at the start: guessing scores
about 0.5, and the best is nearly 1.""",
    "pixels": """Pixels

The result is the mean return of 16 new episodes after training. For Crafter it is the benchmark's
own score, and Montezuma's Revenge is evaluated as under [Scouting](#scouting). A run with
`stop_at_return` ends when its mean training return reaches that value.

The presets `carracing-default`, `crafter` and `atari-explore` were each tuned on the one game that
is shown here. These rows, of one seed each, are therefore not a held-out test of them.

On Montezuma's Revenge the emulator is never restored. The agent gets the pixels, the reward and the
loss of a life, and nothing that is particular to this game. The first key and door give 400. An
agent may learn the way to the key and forget it for a while, so one seed says little about how long
another will take. Once the bonus has ended, the agent often waits until the episode is truncated:
with `--bonus.until none`, this seed scored 2,650 at 4M.

At 688k steps this run's training return was 340. One seed of SND (Pecháč et al. 2024), with its
published PPO settings, had found no reward by then. On one AVX2 core, an early step of
`atari-explore` takes 1.4 ms on this game, of which the emulator takes 0.6.""",
    "games": """Other hard Atari games

These rows try the `atari-explore` preset on other games, with one seed. The result is the mean
return of 100 new episodes. The preset's `bonus.until` was chosen on Gravitar, and nothing else was
tuned on them. With `--bonus.until none`, Venture scored 910 and Gravitar 687.""",
    "scouting": """Scouting

[`--scout`](exploration.md#scouting) is a form of Go-Explore. It searches for a high-scoring
trajectory by restoring the emulator to saved states, and then trains the policy from states along
that trajectory. Because they restore states in training, these agents should not be ranked against
those above, or against RND. The budget includes the search.

The result is the mean return of 100 episodes from an ordinary reset, with sticky actions. As in the
RND paper, an episode is truncated after 4,500 steps, since an agent may otherwise stand still.

The method was tuned on all three games, so none is a held-out test. A result depends much on the
path that the search happens to find. On Montezuma's Revenge, the first seed's path scores 4,600,
but the agent does not learn its way past the first lasers. The second's scores 5,700, and the agent
learns all of it. With the search and preset of 0.2.0, the two seeds scored 2,938 and 2,018. On
Venture, the agent does not learn the long crossings of the hall.""",
}
FULL_SCALE = """## RND at its published scale

RND's published scores took hundreds of millions of steps.
This command is of that scale, for one GPU. It has not been run.

```sh
outrider train ALE/MontezumaRevenge-v5 --preset atari-rnd --num-envs 512 --total-steps 500M
```
"""
BONUS = """## Bonuses compared

An exploration bonus is an intrinsic reward for novelty, and [Methods](methods.md#bonuses) defines
each one. A cell gives the steps until 90% of 200 held-out episodes succeed, as the median of three
seeds. In brackets is the number of seeds that got there. Evaluations are 10k steps apart, so 20k
against 30k says little.

Only `--bonus` differs within a row, except that `imitation` has no bonus and uses self-imitation
learning, with `--self-imitation 0.5`. [Exploration bonuses](bonuses.md) draws on this table.
"""
VARIANT = """## Variants of the MiniGrid preset

The cells are as above, on tasks that nothing was tuned on. The preset's `count` bonus rewards new
observations, and also [changes that the agent makes to the grid](methods.md#bonuses). `views` turns
that second term off, and `imitation` adds `--self-imitation 0.5`. The term is meant for tasks with
objects in boxes, such as ObstructedMaze-2Dlhb. On these tasks it neither helps nor hurts.
"""


def median_score(result):
    """Return the median over seeds, or None if the median seed never reached the success rate."""
    middle = median(math.inf if score is None else score for score in result["scores"])
    return None if middle == math.inf else middle


def steps(count):
    if count is None:
        return "never"
    return f"{count / 1e6:.3g}M" if count >= 1e6 else f"{count / 1e3:.0f}k"


def commits(names):
    """Return the distinct commits of these rows, with † where one only recorded a result."""
    found = [
        f"`{commit}`{mark}"
        for name in names
        for key, mark in (("commit", ""), ("recorded_in", "†"))
        for commit in RESULTS.get(name, {}).get(key, "").split()
    ]
    return ", ".join(dict.fromkeys(found))


def cells_of(name):
    """Return a row's cells by their headings."""
    row, result = ROWS[name], RESULTS.get(name)
    show = steps if row.success else "{:,g}".format
    task = " ".join([row.env, *(f"`{key}={value}`" for key, value in row.settings.items())])
    cells = {"Row": f"`{name}`", "Environment": task, "Budget": steps(row.steps)}
    cells |= {"Result": "not run", "Seeds": "", "Time": "", "On Gymnasium": ""}
    cells |= {"Published": row.published, "Commit": commits([name])}
    if result is None:
        return cells
    cells["Result"] = f"**{show(median_score(result))}**"
    cells["Time"] = f"{median(result['seconds']):,.0f} s"
    if len(result["scores"]) > 1:
        cells["Seeds"] = ", ".join(map(show, result["scores"]))
    if "stopped_at" in result:
        cells["Budget"] += f", stopped at {steps(median(result['stopped_at']))}"
    if "success_rates" in result and median_score(result) is None:
        cells["Result"] = f"never: {median(result['success_rates']):.0%}"
    rates = result.get("gymnasium_success_rates", [])
    cells["On Gymnasium"] = ", ".join(f"{rate:.0%}" for rate in rates if rate is not None)
    return cells


def group_table(names):
    rows = [cells_of(name) for name in names]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return markdown("; ".join(headings), [[row[h] for h in headings] for row in rows]) + "\n"


def comparison(prefix, tasks, methods):
    """Return a table of tasks against methods. `tasks` are the middle parts of the rows' names."""

    def cell(name):
        if name not in RESULTS:
            return "not run"
        solved = sum(score is not None for score in RESULTS[name]["scores"])
        return f"{steps(median_score(RESULTS[name]))} ({solved})"

    def row(task):
        names = [f"{prefix}-{task}-{method}".lower() for method in methods]
        return ROWS[names[0]].env, steps(ROWS[names[0]].steps), *map(cell, names), commits(names)

    headings = "; ".join(["Environment", "Budget", *methods, "Commit"])
    return markdown(headings, map(row, tasks)) + "\n"


def names_in(group):
    return [name for name, row in ROWS.items() if row.group == group]


def plotted(group):
    return [name for name in names_in(group) if name in RESULTS and group != "families"]


def plot(names, path):
    height = math.ceil(len(names) / 4)
    figure = Figure((9, 1.9 * height), layout="constrained")
    for i, name in enumerate(names, start=1):
        points = np.array(RESULTS[name]["curve"].replace(":", " ").split(), float).reshape(-1, 2)
        axes = figure.add_subplot(height, 4, i, title=name)
        axes.plot(*points.T, color="#0072b2", lw=1.2)
        if ROWS[name].group == "minigrid":
            axes.set(xlim=(0, None), ylim=(-0.03, 1))
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4))
    figure.supxlabel("steps")
    figure.supylabel("training return")
    figure.savefig(path, dpi=100)


def suite_tasks_table(names, sides):
    def cell(side, name):
        runs = by_side(SUITE_RESULTS, [name]).get(side, {}).get(name, [])
        seeds = f" ({'; '.join(format(run['score'], ',.4g') for run in runs)})" if runs[1:] else ""
        return f"{median_of(runs, 'score'):,.4g}{seeds}" if runs else "not run"

    def row(name):
        title = name + ", held out" * (name in HELD_OUT_TASKS | RARE_HELD_OUT)
        return title, steps(TASKS[name].steps), *(cell(side, name) for side in sides)

    return markdown("; ".join(["Task", "Budget", *map(TITLES.get, sides)]), map(row, names))


def suite():
    commits = {(key.partition("/")[0], run["commit"]) for key, run in SUITE_RESULTS.items()}
    return SUITE.format(
        held_out=summary(SUITE_RESULTS, [*HELD_OUT_TASKS]),
        tuning=summary(SUITE_RESULTS, [*TUNING]),
        tasks=suite_tasks_table(TUNING | HELD_OUT_TASKS, TITLES),
        ablation=ablation(SUITE_RESULTS | records.load("ablation"), QUICK),
        rare=suite_tasks_table(RARE, ["outrider", "release"]),
        commits=", ".join(f"{TITLES[side]} `{commit}`" for side, commit in sorted(commits)),
    )


def plot_suite(path):
    figure = Figure((9, 5), layout="constrained")
    sides = by_side(SUITE_RESULTS, [*HELD_OUT_TASKS])
    for i, name in enumerate(HELD_OUT_TASKS, start=1):
        axes = figure.add_subplot(3, 5, i, xscale="log", ylim=(-0.1, 1.1))
        axes.set_title(name, fontsize=8)
        for side, color in zip(TITLES, ("#0072b2", "#999999", "#e69f00"), strict=True):
            for seed, run in enumerate(sides.get(side, {}).get(name, [])):
                seconds, returns = np.array(run["curve"]).T
                label = TITLES[side] if (i, seed) == (1, 0) else None
                axes.plot(seconds, normalized(name, returns), color=color, lw=1, label=label)
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("CPU seconds")
    figure.supylabel("normalised training return")
    figure.savefig(path, dpi=100)


def page():
    processors = sorted({result["cpu"] for result in RESULTS.values()})
    parts = [suite(), INTRODUCTION.format(processors="; ".join(processors))]
    for group, text in GROUPS.items():
        parts += [f"## {text}\n", group_table(names_in(group))]
        if plotted(group):
            parts.append(f"![The first seed's training return against steps](plots/{group}.png)\n")
    parts += [FULL_SCALE]
    parts += [BONUS, comparison("bonus", COMPARED, METHODS)]
    parts += [VARIANT, comparison("variant", HELD_OUT, VARIANTS)]
    return "\n".join(parts)


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page())
    with matplotlib.rc_context(STYLE):
        plot_suite(DOCS / "plots" / "suite.png")
        for group in filter(plotted, GROUPS):
            plot(plotted(group), DOCS / "plots" / f"{group}.png")
