"""Train the seeds of some rows, and record each row in `results/learning.json`.

A row that was interrupted resumes, and one that was recorded trains from the start. Beside its
command and commit (see records.py), a result has the processor, the first seed's training curve as
"step:return ...", and lists with one entry for each seed:

    scores   The row's figure (see `Row`). It is null if the success rate was never reached.
    seconds  The time that training took, without evaluation.

Some rows have more such lists, for the columns that only their table in docs/results.md shows.
"""

import argparse
import json
import shutil
import tomllib
from pathlib import Path

import envpool
import records
from rows import ROWS
from workloads import processor

import outrider

CURVE_POINTS = 30


def read_log(run_dir, name="metrics"):
    path = run_dir / f"{name}.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []  # a killed run's last is cut
    return [json.loads(line) for line in lines]


def is_solved(row, metrics):
    return metrics.get("eval/success_rate", 0) >= row.success


def train(row, seed, run_dir):
    """Train one seed until its budget is spent, or until it reaches the row's success rate."""
    settings = {"total_steps": row.steps, "seed": seed, "threads": 1, "eval_every": 0}
    settings |= {"run_dir": run_dir, "resume": "auto", "quiet": True, **row.settings}
    last = (read_log(run_dir) or [{"step": 0}])[-1]
    if not row.success:
        outrider.train(row.env, **settings)
    elif not is_solved(row, last):
        # Failing episodes are long, so evaluation begins only when most training episodes succeed.
        outrider.train(row.env, stop_at_success=0.7, **settings)
        settings |= {"eval_every": max(10_000, row.steps // 60), "eval.episodes": 200}
        settings |= {"stop_at_success": None, "callback": lambda log: not is_solved(row, log)}
        outrider.train(row.env, **settings)


def measure(row, run_dir):
    """Return a trained seed's entry for each list of the result."""
    log, summary = read_log(run_dir), json.loads((run_dir / "summary.json").read_text())
    if row.success:
        score = log[-1]["step"] if is_solved(row, log[-1]) else None
    elif row.metric:
        score = round(summary[row.metric], 2)
    else:
        evaluation = outrider.evaluate(run_dir, row.episodes, max_episode_steps=row.limit)
        score = round(evaluation["return_mean"], 1)
    seconds = log[-1]["time/elapsed"] - sum(update.get("time/evaluation", 0) for update in log)
    figures = {"scores": score, "seconds": round(seconds)}

    if row.group == "families":
        figures["success_rates"] = log[-1].get("eval/success_rate", summary["success_rate"])
    if row.group == "minigrid":
        on_gymnasium = score and outrider.evaluate(run_dir, 100, backend="gymnasium")
        figures["gymnasium_success_rates"] = on_gymnasium and on_gymnasium["success_rate"]
    if "stop_at_return" in row.settings:
        figures["stopped_at"] = summary["steps"]
    return figures


def curve(row, run_dir):
    """Return the mean training return at about 30 steps, as "step:return ..."."""
    points = [update for update in read_log(run_dir) if "episode/return_mean" in update]
    points = points[:: -max(1, len(points) // CURVE_POINTS)][::-1]
    if row.group == "minigrid":  # until the time limit, only successful episodes have ended
        num_envs = tomllib.loads((run_dir / "config.toml").read_text())["rollout"]["num_envs"]
        start = num_envs * envpool.make_spec(row.env).config.max_episode_steps
        points = [point for point in points if point["step"] >= start]
    return " ".join(f"{point['step']}:{point['episode/return_mean']:.4g}" for point in points)


def record(name, folder, commit):
    """Train a row's seeds in `folder`, and save its result."""
    row, commits, recorded = ROWS[name], folder / "commits", folder / "recorded"
    if recorded.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with commits.open("a") as file:  # a resume may come after the code has changed
        print(commit, file=file)
    run_dirs, seeds = [folder / f"seed-{seed}" for seed in range(row.seeds)], []
    for seed, run_dir in enumerate(run_dirs):
        train(row, seed, run_dir)
        seeds.append(measure(row, run_dir))
    lists = {key: [figures[key] for figures in seeds] for key in seeds[0]}
    records.save(
        "learning",
        name,
        command=row.command,
        commit=" ".join(dict.fromkeys(commits.read_text().split())),
        cpu=processor(),
        **lists,
        curve=curve(row, run_dirs[0]),
    )
    recorded.touch()
    print(f"{name}: {lists['scores']}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    groups = sorted({row.group for row in ROWS.values()})
    parser.add_argument("rows", nargs="+", choices=[*ROWS, *groups], metavar="ROW_OR_GROUP")
    parser.add_argument("--runs", type=Path, default=Path("runs/learning"))
    arguments, commit = parser.parse_args(), records.current_commit()
    for asked in arguments.rows:
        for name in [name for name, row in ROWS.items() if asked in (name, row.group)]:
            record(name, arguments.runs / name, commit)


if __name__ == "__main__":
    main()
