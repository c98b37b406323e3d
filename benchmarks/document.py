"""Write docs/results.md and its plots from the files in `results/`."""

import json
import math
import tomllib
from pathlib import Path
from statistics import median

import envpool
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from rows import COMPARED, HELD_OUT, METHODS, RISKS, RISKY, ROWS, VARIANTS

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
STYLE = {"font.size": 8, "axes.spines.top": False, "axes.spines.right": False}
INTRODUCTION = """# Results

`make results ROWS=NAME` repeats a row or a group (`minigrid`, `families`, `control`, `pixels`,
`games`, `scouting`, `brief`, `bonus`, `variants`, `risks`) and writes this page again. Each row's
config and curves are in `benchmarks/results`. A row uses its family's default preset unless it
names a setting. Its figure is the median over seeds, which count from 0. Time is the median for
one seed on one thread, without evaluation. Other work shared the cores, so an idle machine is
quicker. Rows that were not solved, or have not been run, stay listed.
"""
GROUPS = {
    "minigrid": """MiniGrid

Steps until 95% of 200 held-out episodes succeed (90% for Fetch, GoToDoor and ObstructedMaze-Full).
Evaluation begins once 70% of training episodes succeed, and comes every sixtieth of the budget, on
the same 200 layouts. The first one that passes counts, which leans optimistic. The last column is a
separate test: the saved agents' success on 100 episodes of Python's own MiniGrid, which has other
layouts than EnvPool's. MultiRoom also trains on Python's, since most of EnvPool's layouts of it
cannot be solved, and so does ObstructedMaze-1Dlhb, whose grid has another size there. A curve
begins once every environment has had time to fail, since until then only successes have ended.

The preset was tuned on KeyCorridorS3R3, DoorKey-8x8, BlockedUnlockPickup, MultiRoom-N6 and the
ObstructedMaze tasks. The other rows, and all of the next table, were kept out of the tuning.""",
    "families": """Other MiniGrid families, and BabyAI

One task of each family that has a goal, and ten BabyAI levels, with the same preset and one seed.
The figure is the steps until 90% of 200 held-out episodes succeed, and a miss shows its last
success rate. The preset has no memory, which some misses need: Memory shows its cue only at the
start, and in FourRooms and a maze an agent must know where it has been. The others were close, and
depend on the seed, as KeyCorridorS4R3 shows [below](#variants-of-the-minigrid-preset).""",
    "control": """Control

The mean return of 100 new episodes after training, with sampled actions. The `async-ppo` rows run
six workers, which shared the two cores.""",
    "pixels": """Pixels

The mean return of 16 new games, and for Crafter its score. Montezuma is scored as the
[scouting rows](#scouting) are, but `montezuma-none` by its last 100 training games. A run
with `stop_at_return` ends when its training return gets there, which the plot shows. The presets
`carracing-default`, `crafter` and `atari-explore` were each tuned on one game alone, so these rows,
of one seed each, are not a held-out test of them. CarRacing is trained and scored on EnvPool,
whose frames are not smoothed as Gymnasium's are; the agent may score less there.""",
    "games": """Other hard Atari games

`atari-explore` on games that it was not tuned on, as the mean of 100 new games of Venture and 32 of
PrivateEye, with one seed. On Venture the agent finds treasure for a while and then loses it, so
what keeps Montezuma's key does not hold everywhere. `privateeye-uncut` is the same run without
`env.patience`, and scores more, though in this game a few large rewards can make the mean. The
plots are of training games, which that setting cuts short.""",
    "scouting": """Scouting

These agents train with restores of the simulator, so their scores are not to be ranked with those
above, or with RND's. Each is the mean of 100 games from a true reset, with sticky actions. As in
RND's paper a game ends after 4,500 steps, since an agent that has run out of ideas may stand still.
The budget includes [the search](exploration.md#scouting). The method was tuned on Montezuma, and
its rule for penalties comes from PrivateEye. The long row is the second seed of the first, resumed
with a higher `--total-steps`.""",
    "brief": """Brief runs

These show only that a game or a reference preset trains. The figure is the mean return of the last
training episodes. A preset whose own task needs many hours gets a quicker task. `atari-rnd` makes
few gradient steps, so it rises slowly. On Pitfall the score falls: it takes points for touching
hazards, and this run shows no learning.""",
}
MONTEZUMA = """## Montezuma's Revenge

Actions are sticky. The agent has the pixels, the score and the loss of a life, as in any Atari
game, and nothing particular to this one. Rooms are those entered in any finished training game, and
the share with the key is of the last 100. The key and the first door make 400. An agent may
find the key and lose it several times before it keeps to it, so one seed says little of how long
another will take.

The preset keeps to the key and the door from 3.3M steps on. With the same seed but no
`bonus.daring` (`timid`), or no `env.patience` (`uncut`), the agent has just lost the key again by
then, and at 4M it is far from 400. That is why the preset has both, though neither has shown a gain
on another game.
"""
FULL_SCALE = """RND's published scores took hundreds of millions of steps.
This command is of that scale, for one GPU. It has not been run.

```sh
outrider train ALE/MontezumaRevenge-v5 --preset atari-rnd --num-envs 512 --total-steps 500M
```
"""
BONUS = """## Bonuses compared

Steps until 90% of 200 held-out episodes succeed, as the median of three seeds, and how many seeds
got there. Evaluations are 10k steps apart, so 20k against 30k says little. Only `--bonus` differs
within a row, and `imitation` is no bonus with `--self-imitation 0.5`.
[Which bonus to use](bonuses.md) draws on this table.
"""
VARIANT = """## Variants of the MiniGrid preset

As above, on tasks that nothing was tuned on. `views` is the `count` bonus without its
[term for changes](methods.md#bonuses), and `imitation` adds `--self-imitation 0.5`. The term is for
tasks with things in boxes, such as ObstructedMaze-2Dlhb. Here it neither gains nor costs.
"""
RISK = """## A daring bonus

As above, on MiniGrid tasks in which the agent can die. `uncentered` lets the bonus pay for staying
alive, as on Atari, and `strong` also gives it Atari's weight and discount. Each is then run with
[`bonus.daring`](methods.md#streams-and-advantages), which was tuned on Montezuma alone. No median
is worse with it, but the gains are within the spread of seeds. On a grid, the preset's centred
bonus does at least as well.
"""


def result_of(name):
    path = HERE / "results" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def steps(count):
    return f"{count / 1e6:.3g}M" if count >= 1e6 else f"{count / 1e3:.0f}k"


def changes(row):
    return [f"`{key}={value}`" for key, value in row.settings.items()]


def table_row(name):
    row, result = ROWS[name], result_of(name)

    def show(figure):
        return "never" if figure is None else steps(figure) if row.success else f"{figure:,g}"

    task = " ".join([row.env, *changes(row)])
    cells = [f"`{name}`", task, steps(row.steps)]
    if result is None:
        return [*cells, "not run", "", "", row.published]
    runs, figure = result["runs"], result["median"]
    if row.first_budget:
        cells[2] = f"{steps(row.first_budget)}, extended to {steps(row.steps)}"
    if "stop_at_return" in row.settings:
        cells[2] += f", stopped at {steps(median(run['steps'] for run in runs))}"
    if row.group == "families":
        (run,) = runs
        ours = f"**{show(figure)}**" if figure else f"never: {run['success']:.0%}"
        return [*cells, ours, "", f"{run['seconds']:,.0f} s", ""]
    elsewhere = [
        f"{run['success_on_gymnasium']:.0%}" for run in runs if "success_on_gymnasium" in run
    ]
    return [
        *cells,
        f"**{show(figure)}**",
        ", ".join(show(run["figure"]) for run in runs),
        f"{median(run['seconds'] for run in runs):,.0f} s",
        row.published or ", ".join(elsewhere),
    ]


def montezuma_row(name):
    if (result := result_of(name)) is None:
        return [f"`{name}`", "not run", "", ""]
    (run,) = result["runs"]
    key = steps(run["first_reward_at"]) if run["first_reward_at"] else "never"
    share = f"{run['share_rewarded']:.0%}"
    return [f"`{name}`", f"{run['rooms']:g}", key, share]


def solved_cell(name):
    if (result := result_of(name)) is None:
        return "not run"
    solved = sum(run["figure"] is not None for run in result["runs"])
    return f"{steps(result['median']) if result['median'] else 'never'} ({solved})"


def table(headings, rows):
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *rows]
    )


def comparison(prefix, tasks, names):
    rows = [[task, *(solved_cell(f"{prefix}-{task}-{n}".lower()) for n in names)] for task in tasks]
    return table(["Task", *names], rows) + "\n"


def first_fair_step(name):
    config = tomllib.loads((HERE / "results" / f"{name}.toml").read_text())
    limit = envpool.make_spec(ROWS[name].env).config.max_episode_steps
    return config["rollout"]["num_envs"] * limit


def draw(axes, name):
    is_grid = ROWS[name].group == "minigrid"
    start = first_fair_step(name) if is_grid else 0
    for run in result_of(name)["runs"]:
        xs, ys = np.array([point.split(":") for point in run["curve"].split()], float).T
        fair = xs >= start
        axes.plot(xs[fair], ys[fair], color="#0072b2", alpha=0.8, lw=1.2)
    if is_grid:
        axes.set(xlim=(0, None), ylim=(-0.03, 1))
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4))


def plot_group(group, names):
    figure = Figure((9, 1.9 * math.ceil(len(names) / 4)), layout="constrained")
    for i, name in enumerate(names, start=1):
        draw(figure.add_subplot(math.ceil(len(names) / 4), 4, i, title=name), name)
    figure.supxlabel("steps")
    figure.supylabel("training return")
    figure.savefig(DOCS / "plots" / f"{group}.png", dpi=100)
    return f"![Training return against steps, for each seed](plots/{group}.png)"


def hardware():
    cpus = sorted({result["cpu"] for name in ROWS if (result := result_of(name))})
    return f"Each row's file names its processor, which is one of: {'; '.join(cpus)}.\n"


def page():
    parts = [INTRODUCTION, hardware()]
    for group, text in GROUPS.items():
        names = [name for name, row in ROWS.items() if row.group == group]
        last = "On Gymnasium" if group == "minigrid" else "Published"
        headings = ["Row", "Task", "Budget", "Ours", "Seeds", "Time", last]
        columns = [
            each for each in zip(headings, *map(table_row, names), strict=True) if any(each[1:])
        ]
        headings, *rows = zip(*columns, strict=True)
        parts += [f"## {text}\n", table(headings, rows) + "\n"]
        if group != "families" and (done := [name for name in names if result_of(name)]):
            parts.append(plot_group(group, done) + "\n")
    rows = map(montezuma_row, [f"montezuma{end}" for end in ("", "-timid", "-uncut", "-none")])
    headings = ["Row", "Rooms", "First key", "Games with the key"]
    parts += [MONTEZUMA, table(headings, rows) + "\n", FULL_SCALE]
    rows = [
        [env, steps(budget), *(solved_cell(f"bonus-{task}-{name}") for name in METHODS)]
        for task, (env, budget) in COMPARED.items()
    ]
    parts += [BONUS, table(["Task", "Budget", *METHODS], rows) + "\n"]
    parts += [VARIANT, comparison("variant", HELD_OUT, VARIANTS)]
    parts += [RISK, comparison("risk", RISKY, RISKS)]
    return "\n".join(parts)


if __name__ == "__main__":
    (DOCS / "plots").mkdir(exist_ok=True)
    with matplotlib.rc_context(STYLE):
        (DOCS / "results.md").write_text(page())
