"""Learning results: train each row's seeds, and write `results/ROW.json`.

Usage: learning.py ROW... [--seeds 0 1 2] [--runs DIR]. A run that is cut off resumes.
"""

import argparse
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path

import outrider

RESULTS = Path(__file__).parent / "results"
CURVE_POINTS = 30


@dataclass(frozen=True)
class Row:
    """With `success`, the figure is the steps until that share of 200 new episodes succeeds.

    Otherwise it is the mean return of 100 new episodes after `steps`.
    """

    env: str
    steps: int
    floor: float
    success: float | None = None
    settings: dict = field(default_factory=dict)


ROWS = {
    "doorkey-8x8": Row("MiniGrid-DoorKey-8x8-v0", 400_000, 200_000, 0.95),
    "doorkey-8x8-rnd": Row("MiniGrid-DoorKey-8x8-v0", 1_200_000, 800_000, 0.95, {"bonus": "rnd"}),
    "keycorridor-s3r3": Row("MiniGrid-KeyCorridorS3R3-v0", 800_000, 400_000, 0.95),
    "fetch-5x5": Row("MiniGrid-Fetch-5x5-N2-v0", 1_200_000, 1_000_000, 0.9),
    "gotodoor-5x5": Row("MiniGrid-GoToDoor-5x5-v0", 1_200_000, 1_000_000, 0.9),
    "cartpole": Row("CartPole-v1", 300_000, 500),
    "pendulum": Row("Pendulum-v1", 100_000, -200),
    "lunarlander": Row("LunarLander-v3", 1_000_000, 230),
    "mountaincar-gsde": Row("MountainCarContinuous-v0", 100_000, 85, None, {"preset": "gsde"}),
    "vpg-cartpole": Row("CartPole-v1", 300_000, 475, None, {"algo": "vpg"}),
    "vpg-halfcheetah": Row("HalfCheetah-v5", 3_000_000, 600, None, {"algo": "vpg"}),
}


def measure(row, seed, run_dir):
    evaluation = {"every": 20_000, "episodes": 200} if row.success else {"every": 0}

    def go_on(metrics):
        return not row.success or metrics.get("eval/success_rate", 0) < row.success

    settings = {"total_steps": row.steps, "seed": seed, "threads": 1, **row.settings}
    if not (run_dir / "summary.json").exists() or go_on(rows_of(run_dir)[-1]):
        options = {"run_dir": run_dir, "resume": "auto", "callback": go_on, "quiet": True}
        outrider.train(row.env, eval=evaluation, **options, **settings)
    rows = rows_of(run_dir)
    if row.success:
        figure = None if go_on(rows[-1]) else rows[-1]["step"]
        on_python = outrider.evaluate(run_dir, 200, backend="gymnasium")["success_rate"]
        result = {"figure": figure, "success_on_gymnasium": on_python}
    else:
        result = {"figure": round(outrider.evaluate(run_dir, 100)["return_mean"], 1)}
    seconds = sum(each.get("time/evaluation", 0) for each in rows)
    points = [each for each in rows if "episode/return_mean" in each]
    points = points[:: -max(1, len(points) // CURVE_POINTS)][::-1]
    curve = " ".join(f"{each['step']}:{each['episode/return_mean']:.4g}" for each in points)
    return {
        "seed": seed,
        **result,
        "seconds": round(rows[-1]["time/elapsed"] - seconds),
        "curve": curve,
    }


def rows_of(run_dir):
    lines = (run_dir / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines] or [{}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=[*ROWS, "all"], metavar="ROW")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--runs", type=Path, default=Path("runs/learning"))
    arguments = parser.parse_args()
    RESULTS.mkdir(exist_ok=True)
    for name in ROWS if "all" in arguments.rows else arguments.rows:
        row = ROWS[name]
        runs = [measure(row, seed, arguments.runs / f"{name}-{seed}") for seed in arguments.seeds]
        figures = [run["figure"] for run in runs]
        median = statistics.median(float("inf") if each is None else each for each in figures)
        result = {**vars(row), "median": None if median == float("inf") else median, "runs": runs}
        (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
        print(f"{name}: median {median:,} (floor {row.floor:,}) of {figures}", flush=True)


if __name__ == "__main__":
    main()
