"""Outrider beside rsl_rl on the built-in batched task: speed, and the steps to learn it."""

import argparse
import sys
from statistics import median

import records
from workloads import measure, processor, spread

from outrider.system.machine import usable_cpus

HEADINGS = "Trainer; Steps/s; Steps a CPU second; Threads; Steps to learn"


def rows(peers, device, repeats, threads):
    """The sides take turns. Each has its better thread count, and rsl_rl its better exploration."""
    pythons = {"outrider": sys.executable, **({"rsl_rl": peers} if peers else {})}

    def run(side, purpose, seed, count):
        python = pythons[side.partition("-")[0]]
        return measure("run_batched.py", side, purpose, seed, count, device, python=python)

    speeds = {side: {count: [] for count in threads} for side in pythons}
    for seed in range(repeats):
        for side in pythons:
            for count in threads:
                speeds[side][count].append(run(side, "speed", seed, count))
    for side, by_threads in speeds.items():
        count = max(threads, key=lambda each: median(run["sps"] for run in by_threads[each]))
        tunings = [side] if side == "outrider" else [side, f"{side}-calm"]
        steps = [[run(e, "learning", n, count)["steps"] for n in range(repeats)] for e in tunings]
        own = (
            spread([run[key] for run in by_threads[count]], ",.0f") for key in ("sps", "cpu_sps")
        )
        yield side, *own, count, spread(min(steps, key=median), ",.0f")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has rsl_rl")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, usable_cpus()}))
    arguments = parser.parse_args()
    threads = " ".join(map(str, arguments.threads))
    records.save(
        "batched",
        "hover",
        command="python benchmarks/batched.py --peers .venv-peers/bin/python"
        f" --repeats {arguments.repeats} --threads {threads}",
        commit=records.current_commit(),
        cpu=processor(),
        headings=HEADINGS,
        rows=[*rows(arguments.peers, "cpu", arguments.repeats, arguments.threads)],
    )


if __name__ == "__main__":
    main()
