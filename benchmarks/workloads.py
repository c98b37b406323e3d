"""The five workloads, and the one way that a measurement is reported."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ENVIRONMENT = dict(os.environ)  # before Outrider is imported, whose tuning is not for its peers
PARTS = ("simulator", "acting", "bonus", "update", "recording")


@dataclass(frozen=True)
class Workload:
    env: str
    num_envs: int
    num_steps: int
    minibatch_size: int
    epochs: int
    network: str  # mlp, grid or nature
    peer: str  # sb3 or sbx
    floor: float  # of our steps a second over the peer's
    untimed: int  # updates that absorb compilation and cold caches
    timed: int
    rnd: bool = False  # for Outrider alone: the peer runs plain PPO

    @property
    def rollout(self):
        return self.num_envs * self.num_steps


WORKLOADS = {
    "minigrid": Workload("MiniGrid-KeyCorridorS3R3-v0", 64, 64, 512, 3, "grid", "sb3", 5, 1, 6),
    "cartpole": Workload("CartPole-v1", 8, 32, 256, 20, "mlp", "sbx", 1.5, 10, 100),
    "halfcheetah": Workload("HalfCheetah-v5", 8, 256, 64, 10, "mlp", "sbx", 1.5, 2, 10),
    "pong": Workload("PongNoFrameskip-v4", 8, 128, 256, 4, "nature", "sb3", 2.5, 1, 3),
    "montezuma": Workload(
        "ALE/MontezumaRevenge-v5", 128, 128, 2048, 4, "nature", "sb3", 2, 0, 1, True
    ),
}


def processor():
    import torch

    name = torch.cpu.get_capabilities().get("cpu_name", "unknown")
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}"


def report(marks, untimed_steps, **more):
    """`marks` holds the time and the step count as training began, and as each update ended."""
    timed = [mark for mark in marks if mark[1] >= untimed_steps]
    (began, first), (ended, last) = timed[0], timed[-1]
    sps, unit = (last - first) / (ended - began), 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    # All that comes before the steady state, less what those steps would take in it.
    startup = began - float(os.environ.get("BENCHMARK_LAUNCHED", began)) - first / sps
    print(json.dumps({"sps": sps, "startup": startup, "peak_gb": peak, **more}))


def measure(script, *arguments, python=sys.executable, cpus=None):
    """What a script reports, from a process of its own that may use these CPUs."""
    done = subprocess.run(
        [python, Path(__file__).parent / script, *map(str, arguments)],
        env={**ENVIRONMENT, "BENCHMARK_LAUNCHED": str(time.time())},
        preexec_fn=cpus and (lambda: os.sched_setaffinity(0, cpus)),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def spread(values, form):
    """The median, with the lowest and the highest."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_table(headings, rows):
    """As Markdown, for the docs. Each row is printed as it comes."""
    print(f"\n| {headings.replace(';', ' |')} |\n|{'---|' * len(headings.split(';'))}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
