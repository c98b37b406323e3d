"""Outrider beside its peers, on an idle machine. Prints the tables of docs/performance.md."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import torch
from workloads import PARTS, WORKLOADS, measure, print_table, processor, spread

from outrider.fast.products import affine
from outrider.runs.logs import read_rows
from outrider.system.machine import usable_cpus

# Multiplications in each layer, for one sample.
NATURE = (20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, 3136 * 512)
PREDICTOR, PREDICTOR_SHARE = (NATURE[0] // 4, *NATURE[1:], 512 * 512, 512 * 512), 0.05


def compare(name, peers, repeats, best_for_pixels):
    """Ours and theirs in turn, each with the thread count that has the better median.

    Pixel runs are long, so the first of them settles the count for the rest.
    """
    sides, is_pixels = (
        {"run_outrider.py": sys.executable, "run_peer.py": peers},
        WORKLOADS[name].network == "nature",
    )
    runs, best = {script: defaultdict(list) for script in sides}, {}
    for _ in range(repeats):
        for script, python in sides.items():
            settled = is_pixels and best_for_pixels.get(script)
            for count in [settled] if settled else {1, usable_cpus()}:
                runs[script][count].append(
                    {**measure(script, name, count, python=python), "threads": count}
                )
            most = max(map(len, runs[script].values()))
            whole = [each for each in runs[script].values() if len(each) == most]
            best[script] = max(whole, key=lambda each: median(run["sps"] for run in each))
            if is_pixels:
                best_for_pixels[script] = best[script][0]["threads"]
    return best.values()


def ratio_row(name, ours, theirs):
    def both(key, form):
        return " / ".join(f"{median(run[key] for run in runs):{form}}" for runs in (ours, theirs))

    ratios = [one["sps"] / other["sps"] for one, other in zip(ours, theirs, strict=True)]
    workload, columns = WORKLOADS[name], {"startup": ".1f", "peak_gb": ".2f", "threads": ".0f"}
    speeds = both("sps", ",.0f"), spread(ratios, ".2f"), workload.floor
    return name, workload.peer.upper(), *speeds, *(both(*column) for column in columns.items())


def matmul_peak():
    """In FLOP/s on all usable CPUs: the best of many products, through MKL and through oneDNN."""
    torch.set_num_threads(usable_cpus())
    matrix, seconds = torch.rand(2048, 2048), []
    for onednn in (False, torch.backends.mkldnn.is_available()) * 10:
        start = time.perf_counter()
        affine(matrix, matrix, matrix[0], onednn)
        seconds.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(seconds)


def split_row(name, ours, peak):
    workload, parts = WORKLOADS[name], {p: median(run[p] for run in ours) for p in PARTS}
    # Backward costs twice forward, but for the first layer, whose input needs no gradient.
    policy, predictor = (2 * (3 * sum(layers) - layers[0]) for layers in (NATURE, PREDICTOR))
    flops = workload.epochs * (policy + workload.rnd * PREDICTOR_SHARE * predictor)
    share = f"{flops / parts['update'] * 1e6 / peak:.0%}" if workload.network == "nature" else ""
    return name, *(f"{each:,.1f}" for each in parts.values()), share


def solve_keycorridor(seed):
    """Seconds from the command to 95% success, and that run's metrics."""
    with tempfile.TemporaryDirectory() as folder:
        line = f"train {WORKLOADS['minigrid'].env} --stop-at-success 0.95 --seed {seed} --quiet"
        start = time.time()
        subprocess.run(
            [sys.executable, "-m", "outrider", *line.split(), "--run-dir", folder], check=True
        )
        return time.time() - start, read_rows(Path(folder, "metrics.jsonl"))


def solving_row(repeats):
    seconds, runs = zip(*map(solve_keycorridor, range(repeats)), strict=True)
    assert all(rows[-1]["episode/success_rate"] >= 0.95 for rows in runs), "a run did not get there"
    early, late = (
        [median(row["time/sps"] for row in rows[part]) for rows in runs]
        for part in (slice(10), slice(-10, None))
    )
    recording = [
        sum(row["time/recording"] for row in rows) / rows[-1]["time/elapsed"] for rows in runs
    ]
    yield (
        spread(seconds, ".0f"),
        spread([rows[-1]["step"] for rows in runs], ",.0f"),
        f"{median(early):,.0f}",
        f"{median(late):,.0f}",
        f"{median(recording):.1%}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has the peers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--only", nargs="+", choices=[*WORKLOADS, "solve"], default=[*WORKLOADS, "solve"]
    )
    arguments, results, threads, peak = parser.parse_args(), {}, {}, matmul_peak()
    print(f"{processor()}, {usable_cpus()} CPUs; matrix products peak at {peak / 1e9:.0f} GFLOP/s.")

    def ratio_rows():
        for name in filter(WORKLOADS.__contains__, arguments.only):
            results[name], theirs = compare(name, arguments.peers, arguments.repeats, threads)
            yield ratio_row(name, results[name], theirs)

    print_table(
        "Workload; Peer; Steps/s, ours / peer; Ratio; Floor; Start-up, s; Peak, GB; Threads",
        ratio_rows(),
    )
    print_table(
        f"µs a step; {'; '.join(PARTS)}; Update's share of peak",
        (split_row(*each, peak) for each in results.items()),
    )
    if "solve" in arguments.only:
        print_table(
            "Seconds to 95%; Steps; Steps/s, untrained; Steps/s, trained; Logs and checkpoints",
            solving_row(arguments.repeats),
        )


if __name__ == "__main__":
    main()
