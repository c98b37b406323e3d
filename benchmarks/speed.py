"""Outrider beside its peers, on an idle machine. Writes `results/speed.json` as it goes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import records
import torch
from workloads import (
    COMMANDS,
    COMPILED,
    ENVIRONMENT,
    PEERS,
    RELEASE_COMMIT,
    WORKLOADS,
    Peer,
    measure,
    processor,
)

from outrider.system.machine import usable_cpus


def compare(name, peers, release, repeats):
    """Ours and theirs in turn. A first round finds each side's better number of threads."""
    workload = WORKLOADS[name]
    ours, peer = Peer("Outrider", threads=workload.threads), PEERS[workload.peer]
    theirs = {"python": peers} if peer.script != ours.script else {}
    theirs |= {"path": release} if workload.peer == "release" else {}
    counts = {usable_cpus()} if workload.network == "nature" else {1, usable_cpus()}
    runs = defaultdict(list)
    for _ in range(repeats):
        for key, side, where in [("ours", ours, {}), ("theirs", peer, theirs)]:
            threads = runs[key][0]["threads"] if runs[key] else side.threads
            tried = [
                measure(side.script, name, n, *side.settings, **where) | {"threads": n}
                for n in ([threads] if threads else counts)
            ]
            runs[key].append(max(tried, key=lambda run: run["sps"]))
    if workload.is_profiled:
        counts = {1} if workload.env == COMPILED else counts
        runs["simulator"] = max(measure("run_simulator.py", name, n)["sps"] for n in counts)
    return runs


def time_command(name, release, repeats):
    """Seconds from the command to its end. A first, short run fills the caches."""
    runs = defaultdict(list)
    for seed in range(-1, repeats):
        for side, path in {"ours": {}, "theirs": {"PYTHONPATH": release}}.items():
            line = f"{COMMANDS[name]} --seed {abs(seed)}" + " --total-steps 5k" * (seed < 0)
            with tempfile.TemporaryDirectory() as folder:
                start, options = time.time(), {"cwd": folder, "env": ENVIRONMENT | path}
                command = [sys.executable, "-m", "outrider", *line.split()]
                subprocess.run(command, check=True, capture_output=True, **options)
                runs[side] += [{"seconds": time.time() - start}] * (seed >= 0)
    return runs


def matmul_peak():
    """In FLOP/s on all usable CPUs: the best of many products, through MKL and through oneDNN."""
    torch.set_num_threads(usable_cpus())
    matrix, seconds = torch.rand(2048, 2048), []
    factors = [matrix, matrix.to_mkldnn()] if torch.backends.mkldnn.is_available() else [matrix]
    for factor in factors * 10:
        start = time.perf_counter()
        torch.nn.functional.linear(factor, factor)
        seconds.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(seconds)


def main():
    parser, names = argparse.ArgumentParser(description=__doc__), [*WORKLOADS, *COMMANDS]
    parser.add_argument("--peers", required=True, help="the Python that has the peers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    commit = records.current_commit()
    machine = {"cpu": processor(), "cpus": usable_cpus(), "flops": matmul_peak()}
    with tempfile.TemporaryDirectory() as folder:
        export = ["git", "archive", RELEASE_COMMIT, "src"]
        archive = subprocess.check_output(export, cwd=records.ROOT)
        subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
        release = os.fspath(Path(folder, "src"))
        for name in arguments.only:
            if name in COMMANDS:
                result = time_command(name, release, arguments.repeats)
            else:
                result = compare(name, arguments.peers, release, arguments.repeats)
            peer = PEERS["release" if name in COMMANDS else WORKLOADS[name].peer].title
            command = f"make bench ARGS='--only {name} --repeats {arguments.repeats}'"
            figures = {"peer": peer, **machine, **result}
            records.save("speed", name, command=command, commit=commit, **figures)
            figure = "seconds" if name in COMMANDS else "sps"
            both = (median(run[figure] for run in result[side]) for side in ("ours", "theirs"))
            print(f"{name}: {'{:,.1f} against {:,.1f}'.format(*both)} {figure}", flush=True)


if __name__ == "__main__":
    main()
