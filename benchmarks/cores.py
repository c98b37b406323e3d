"""The serial share of a run on one thread, and what it predicts for more cores.

Every task that the kernels would hand to a thread is timed. The prediction deals each round's
tasks to the cores in turn, as they become free, and keeps all other time as it is. It leaves out
the simulator, and the cost of moving data between cores. Writes `results/cores.json`.
"""

import argparse
import ctypes
import heapq
import tempfile
import time
from collections import Counter
from unittest.mock import patch

import numpy as np
import records
from workloads import GRID, PARTS, print_table, processor

import outrider
from outrider.fast.kernels.program import Program
from outrider.fast.kernels.team import Team, address_of
from outrider.system.machine import usable_cpus

CORES = (2, 4, 8, 16)
WIDE = {"num_envs": 1024, "num_steps": 64, "minibatch_size": 4096}
RUNS = {  # each with its default preset: the updates that are timed, and the settings
    "CartPole": (40, {"env": "CartPole-v1"}),
    "CartPole with a GRU": (20, {"env": "CartPole-v1", "memory": "gru"}),
    "CartPole, 1,024×64, minibatch 4,096": (2, {"env": "CartPole-v1", **WIDE}),
    "MiniGrid": (20, {"env": GRID}),
    "Pong": (3, {"env": "ALE/Pong-v5"}),
}


class Stopwatch(Team):
    """One thread. `seconds` has how long its tasks would have taken, by the number of cores."""

    def __init__(self):
        super().__init__(1)
        self.seconds, self.callbacks = Counter(), []

    def each(self, tasks):
        stamps, program = np.zeros((len(tasks) + 1, 2), np.int64), Program()
        clock = address_of(ctypes.CDLL(None).clock_gettime), time.CLOCK_THREAD_CPUTIME_ID
        for task, stamp in zip([Program(), *tasks], stamps, strict=True):
            program.then(task).call(*clock, stamp)
        self.callbacks.append(ctypes.CFUNCTYPE(None)(lambda: self.deal(stamps)))
        return program.call(address_of(self.callbacks[-1]))

    def deal(self, stamps):
        times = stamps @ [1, 1e-9]
        durations = np.diff(times).tolist()
        for cores in (1, *CORES):
            free = [0.0] * cores
            for duration in durations:
                heapq.heapreplace(free, free[0] + duration)
            self.seconds[cores] += max(free)
        self.seconds["timing"] += time.thread_time() - times[-1]


def seconds(updates, settings, threads, after_first=lambda: None):
    """Return the time of so many updates after the first: the simulator's, and all the rest."""
    rows = []

    def note(metrics):
        if not rows:
            after_first()
        rows.append(metrics)
        return len(rows) <= updates

    quick = {"total_steps": "10M", "eval_every": 0, "quiet": True}
    with tempfile.TemporaryDirectory() as folder:
        options = {"device": "cpu", "threads": threads, "run_dir": folder, "callback": note}
        outrider.train(**settings, **quick, **options)
    parts = {part: sum(row[f"time/{part}"] for row in rows[1:]) for part in PARTS}
    return parts.pop("simulator"), sum(parts.values())


def row(name):
    watch = Stopwatch()
    with (
        patch("outrider.fast.kernel_engine.Team", lambda _: watch),
        patch("outrider.system.clock.perf_counter", time.process_time),  # steadier when busy
    ):
        simulator, own = seconds(*RUNS[name], 1, watch.seconds.clear)
    own -= watch.seconds["timing"]
    serial = own - watch.seconds[1]
    predicted = (own / (serial + watch.seconds[cores]) for cores in CORES)
    measured = seconds(*RUNS[name], 1)[1] / seconds(*RUNS[name], usable_cpus())[1]
    shares = f"{simulator / (simulator + own):.0%}", f"{serial / own:.0%}"
    return name, *shares, *(f"{gain:.1f}×" for gain in (*predicted, measured))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, help="print these, and save nothing")
    only, commit = parser.parse_args().only, records.current_commit()
    headings = ["Run", "Simulator", "Serial share of the rest"]
    headings += [*(f"Predicted on {cores}" for cores in CORES), f"Measured on {usable_cpus()}"]
    table = {"headings": "; ".join(headings), "rows": [row(name) for name in only or RUNS]}
    if not only:
        command = "make bench-cores"
        records.save("cores", "serial", command=command, commit=commit, cpu=processor(), **table)
    print_table(**table)
