"""Train the seeds of some rows, and write `results/ROW.json` with the resolved `ROW.toml`.

A row that is cut off resumes, and one that was recorded trains anew. `document.py` turns the files
into docs/results.md.
"""

import argparse
import json
import shutil
import statistics
import tomllib
from pathlib import Path

import tomli_w
from rows import ROWS
from workloads import processor

import outrider
from outrider.runs.logs import read_rows
from outrider.runs.scoreboard import WINDOW

RESULTS = Path(__file__).parent / "results"
CURVE_POINTS = 30
RECORDED = "recorded"  # a file in a run whose figures have been written


def measure(row, seed, run_dir):
    def go_on(metrics):
        return not row.success or metrics.get("eval/success_rate", 0) < row.success

    settings = {"total_steps": row.steps, "seed": seed, "threads": 1, "eval_every": 0}
    settings |= {"run_dir": run_dir, "resume": "auto", "quiet": True, **row.settings}
    if rows_of(run_dir)[-1].get("step", 0) < row.first_budget:
        outrider.train(row.env, **settings | {"total_steps": row.first_budget})
    if not row.success:
        outrider.train(row.env, **settings)
    elif go_on(rows_of(run_dir)[-1]):
        # Failing episodes are long, so evaluation begins only when most training episodes succeed.
        outrider.train(row.env, stop_at_success=0.7, **settings)
        settings |= {"eval_every": max(10_000, row.steps // 60), "eval.episodes": 200}
        outrider.train(row.env, stop_at_success=None, callback=go_on, **settings)
    rows, summary = rows_of(run_dir), json.loads((run_dir / "summary.json").read_text())
    if row.success:
        result = {"figure": None if go_on(rows[-1]) else rows[-1]["step"]}
        result["success"] = rows[-1].get("eval/success_rate", summary["success_rate"])
        if row.group == "minigrid" and result["figure"]:
            on_python = outrider.evaluate(run_dir, 100, backend="gymnasium")
            result["success_on_gymnasium"] = on_python["success_rate"]
    elif row.metric:
        result = {"figure": round(summary[row.metric], 2)}
    else:
        scores = outrider.evaluate(run_dir, row.episodes, max_episode_steps=row.limit)
        result = {"figure": round(scores["return_mean"], 1)}
    if "rooms_total" in summary and row.group == "pixels":
        paid = (each["step"] for each in rows if each.get("reward/raw_max", 0) > 0)
        last = read_rows(run_dir / "episodes.jsonl")[-WINDOW:]
        result |= {"rooms": summary["rooms_total"], "first_reward_at": next(paid, None)}
        result["share_rewarded"] = round(sum(e["return"] > 0 for e in last) / len(last), 2)
    seconds = rows[-1]["time/elapsed"] - sum(each.get("time/evaluation", 0) for each in rows)
    points = [each for each in rows if "episode/return_mean" in each]
    points = points[:: -max(1, len(points) // CURVE_POINTS)][::-1]
    curve = " ".join(f"{each['step']}:{each['episode/return_mean']:.4g}" for each in points)
    seed, steps = settings["seed"], summary["steps"]
    return {"seed": seed, **result, "steps": steps, "seconds": round(seconds), "curve": curve}


def rows_of(run_dir):
    return read_rows(run_dir / "metrics.jsonl") or [{}]


def record(name, runs_dir, out):
    folders = [runs_dir / f"{name}-{seed}" for seed in range(ROWS[name].seeds)]
    for folder in folders:
        if (folder / RECORDED).exists():
            shutil.rmtree(folder)
    runs = [measure(ROWS[name], seed, folder) for seed, folder in enumerate(folders)]
    figures = [run["figure"] for run in runs]
    median = statistics.median(float("inf") if each is None else each for each in figures)
    result = {"median": None if median == float("inf") else median, "cpu": processor()}
    (out / f"{name}.json").write_text(json.dumps({**result, "runs": runs}, indent=1) + "\n")
    config = tomllib.loads((folders[0] / "config.toml").read_text())
    config["env"]["id"] = ROWS[name].env  # a run stores a file's absolute path
    (out / f"{name}.toml").write_text(tomli_w.dumps(config))
    for folder in folders:
        (folder / RECORDED).touch()
    print(f"{name}: median {median:,} of {figures}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    groups = sorted({row.group for row in ROWS.values()})
    parser.add_argument("rows", nargs="+", choices=[*ROWS, *groups], metavar="ROW_OR_GROUP")
    parser.add_argument("--runs", type=Path, default=Path("runs/learning"))
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    arguments.out.mkdir(exist_ok=True)
    for asked in arguments.rows:
        for name in [name for name, row in ROWS.items() if asked in (name, row.group)]:
            record(name, arguments.runs, arguments.out)


if __name__ == "__main__":
    main()
