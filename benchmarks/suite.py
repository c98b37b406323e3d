"""Train on every task of the suite, and compare the normalised scores of two or more sides.

A side is `outrider` (this checkout), `release` or `sb3`. Runs that are already recorded are
skipped, so the command resumes. With settings, the side is a trial, which is kept in build/.
`ablation` runs one trial without each part of the default recipe, and records them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import records
import suite_runs
from suite_scores import summary
from suite_tasks import ABLATIONS, HELD_OUT, QUICK, RARE, RARE_TUNING, TASKS, TUNING
from workloads import RELEASE_COMMIT

GROUPS = {
    "all": [*TASKS],
    "tuning": [*TUNING],
    "held-out": [*HELD_OUT],
    "quick": QUICK,
    "rare": [*RARE],
    "rare-tuning": [*RARE_TUNING],
}
TRIALS = records.ROOT / "build" / "suite"


def run_one(side, name, seed, settings):
    if side == "sb3":
        return suite_runs.run_sb3(TASKS[name], seed)
    return suite_runs.run_in_temporary_folder(TASKS[name], seed, **settings)


def recorded():
    return records.load("suite") | records.load("ablation") | records.load("trials", TRIALS)


def run(side, names, seeds, words, jobs):
    """Run what is missing, seed by seed, and save each result as it comes."""
    label, settings = " ".join([side, *words]), dict(word.split("=", 1) for word in words)
    file, folder = ("trials", TRIALS) if settings else ("suite", records.RESULTS)
    if " ".join(words) in ABLATIONS.values():
        file, folder = "ablation", records.RESULTS
    commit = RELEASE_COMMIT[:7] if side == "release" else records.current_commit()
    wanted = [(f"{label}/{name}/{seed}", name, seed) for seed in range(seeds) for name in names]
    done = recorded()
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        running = {
            pool.submit(run_one, side, name, seed, settings): (key, name)
            for key, name, seed in wanted
            if key not in done
        }
        for future in as_completed(running):
            (key, name), result = running[future], future.result()
            command = f"make suite ARGS='{label} --tasks {name}'"
            records.save(file, key, folder, command=command, commit=commit, **result)
            print(f"{key}: {result['score']:.4g} in {result['seconds']:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "side", nargs="?", default="outrider", choices=["outrider", "release", "sb3", "ablation"]
    )
    parser.add_argument("settings", nargs="*", metavar="SETTING=VALUE")
    parser.add_argument("--tasks", nargs="+", default=["all"], choices=[*GROUPS, *TASKS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--again", action="store_true", help="forget these results first")
    asked = parser.parse_args()
    names = [name for word in asked.tasks for name in GROUPS.get(word, [word])]
    for name in names * asked.again:
        records.forget("suite", f"{asked.side}/{name}/")

    with tempfile.TemporaryDirectory() as folder:
        if asked.side == "release":  # the workers import it in the place of this checkout
            export = ["git", "archive", RELEASE_COMMIT, "src"]
            archive = subprocess.check_output(export, cwd=records.ROOT)
            subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
            sys.path.insert(0, os.fspath(Path(folder, "src")))
        os.environ["OMP_NUM_THREADS"] = "1"
        if asked.side == "ablation":
            for words in ABLATIONS.values():
                run("outrider", names, asked.seeds, words.split(), asked.jobs)
        else:
            run(asked.side, names, asked.seeds, asked.settings, asked.jobs)
    print(summary(recorded(), names))


if __name__ == "__main__":
    main()
