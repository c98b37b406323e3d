"""Two workers against one, on a core each. Writes `results/scaling.json`."""

import argparse
import os

import records
from workloads import measure, processor

UPDATES = {"pong": 4, "halfcheetah": 8}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, cpus = parser.parse_args().repeats, sorted(os.sched_getaffinity(0))
    command, commit = f"make bench-scaling ARGS='--repeats {repeats}'", records.current_commit()
    for name, updates in UPDATES.items():
        line, runs = ("run_outrider.py", name, 1, f"updates={updates}"), []
        for _ in range(repeats):
            alone = measure(*line, cpus=cpus[:1])
            runs.append({"one": alone["sps"]})
            for mode in ("sync", "async"):
                two = measure(*line, "workers=2", f"worker_mode={mode}", cpus=cpus[:2])
                runs[-1][mode] = two["sps"]
        figures = {"cpu": processor(), "weights": alone["weights"], "runs": runs}
        records.save("scaling", name, command=command, commit=commit, **figures)
        print(name, runs, flush=True)
