"""Two workers against one, on a core each. Prints the tables of docs/scaling.md."""

import argparse
import os
from statistics import median

from workloads import WORKLOADS, measure, print_table, spread

UPDATES = {"pong": 4, "halfcheetah": 8}
LATENCY, BYTES_A_SECOND = 50e-6, 10e9 / 8  # of the network that the projection assumes


def speed_ups(name, repeats, alone):
    cpus, line = (
        sorted(os.sched_getaffinity(0)),
        ("run_outrider.py", name, 1, f"updates={UPDATES[name]}"),
    )
    ratios = {"sync": [], "async": []}
    for _ in range(repeats):
        alone.append(measure(*line, cpus=cpus[:1]))
        for mode, values in ratios.items():
            two = measure(*line, "workers=2", f"worker_mode={mode}", cpus=cpus[:2])
            values.append(two["sps"] / alone[-1]["sps"])
    return (
        name,
        f"{median(run['sps'] for run in alone):,.0f}",
        *(spread(each, ".2f") for each in ratios.values()),
    )


def projection(name, alone):
    """A ring all-reduce makes 2(n - 1) hops, each with an n-th of the gradient."""
    workload, size = WORKLOADS[name], 4 * alone[0]["weights"]
    step = workload.minibatch_size / workload.epochs / median(run["sps"] for run in alone)
    waits = [2 * (n - 1) * (LATENCY + size / n / BYTES_A_SECOND) for n in (8, 64)]
    return (
        name,
        f"{size / 1e6:.2f}",
        f"{step * 1e3:.1f}",
        *(f"{step / (step + e):.0%}" for e in waits),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, runs = parser.parse_args().repeats, {name: [] for name in UPDATES}
    print_table(
        "Workload; One worker, steps/s; Two, sync; Two, async",
        (speed_ups(name, repeats, alone) for name, alone in runs.items()),
    )
    print_table(
        "Projection; Gradient, MB; ms between gradient steps; 8 ranks; 64 ranks",
        (projection(*each) for each in runs.items()),
    )
