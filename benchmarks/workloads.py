"""The workloads, and the one way that a measurement is reported."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

ENVIRONMENT = dict(os.environ)  # before Outrider is imported, whose tuning is not for its peers
RELEASES = Path(__file__).parents[1] / "tests" / "compat" / "releases.txt"
RELEASE, RELEASE_COMMIT = RELEASES.read_text().split()[-2:]  # the last one, which is a peer
PARTS = ("simulator", "acting", "bonus", "update", "recording")


class Peer(NamedTuple):
    title: str
    script: str = "run_outrider.py"
    settings: tuple[str, ...] = ()  # where the peer is Outrider itself
    threads: int | None = None  # by default, its better number


PEERS = {
    "rltools": Peer("RLtools", "run_rltools.py"),
    "rejax": Peer("Rejax", "run_rejax.py"),
    "pufferlib": Peer("PufferLib", "run_pufferlib.py"),
    "sbx": Peer("SBX", "run_peer.py"),
    "sb3": Peer("SB3", "run_peer.py"),
    "sb3-contrib": Peer("RecurrentPPO", "run_peer.py"),
    "release": Peer(f"Outrider {RELEASE}"),
    "one-thread": Peer("One thread", threads=1),
    "two-threads": Peer("Two threads", threads=2),
    "no-memory": Peer("No memory", settings=("memory=none",)),
}


@dataclass(frozen=True)
class Workload:
    env: str
    num_envs: int
    num_steps: int
    minibatch_size: int
    epochs: int
    network: str  # mlp, grid or nature
    peer: str
    untimed: int  # updates that absorb compilation and cold caches
    timed: int
    own: tuple[str, ...] = ()  # more settings, for Outrider alone
    held_out: bool = False  # never looked at while making Outrider quicker
    threads: int | None = None  # Outrider's. By default, its better number

    @property
    def rollout(self):
        return self.num_envs * self.num_steps

    @property
    def is_profiled(self):
        """Whether its time is set beside its limits. Variants of other rows and memory are not."""
        return not (self.threads or self.peer in ("pufferlib", "no-memory", "sb3-contrib"))


GRID, GAME = "MiniGrid-KeyCorridorS3R3-v0", "ALE/MontezumaRevenge-v5"
VIEW_ALONE = ("bonus=none", "env.observation_keys=image")
RND = ("preset=atari-rnd", "rollout.warmup_steps=16")
BODY = Workload("HalfCheetah-v5", 8, 256, 64, 10, "mlp", "sbx", 2, 10)
PONG = Workload("PongNoFrameskip-v4", 8, 128, 256, 4, "nature", "sb3", 1, 3)
COMPILED = "outrider/CartPole-v1"
WIDE = Workload(COMPILED, 1024, 64, 4096, 1, "mlp", "rejax", 5, 40)
CARTPOLE = Workload("CartPole-v1", 8, 32, 256, 20, "mlp", "rejax", 20, 400)
GRID_PRESET = Workload(GRID, 64, 32, 256, 3, "grid", "release", 2, 30)
GRU = {"own": ("memory=gru",), "peer": "no-memory"}
POPGYM, LSTM = "popgym:popgym-RepeatPreviousEasy-v0", ("memory=lstm", "network.sequence_length=128")
WORKLOADS = {
    "pendulum": Workload("Pendulum-v1", 8, 256, 64, 10, "mlp", "rltools", 2, 40),
    "cartpole": CARTPOLE,
    "cartpole-gru": replace(CARTPOLE, **GRU, timed=200),
    "compiled": replace(CARTPOLE, env=COMPILED),
    "compiled-wide": WIDE,
    "compiled-wide-pufferlib": replace(WIDE, peer="pufferlib"),
    "compiled-wide-threads": replace(WIDE, peer="one-thread", threads=2),
    "popgym-lstm": Workload(POPGYM, 8, 128, 256, 4, "mlp", "sb3-contrib", 1, 6, LSTM),
    "halfcheetah": BODY,
    "ant": replace(BODY, env="Ant-v5", held_out=True),
    "swimmer": replace(BODY, env="Swimmer-v5", held_out=True),
    "minigrid": Workload(GRID, 64, 64, 512, 3, "grid", "sb3", 1, 6, VIEW_ALONE),
    "minigrid-preset": GRID_PRESET,
    "minigrid-gru": replace(GRID_PRESET, **GRU),
    "pong": PONG,
    "pong-threads": replace(PONG, peer="two-threads", threads=8),
    "breakout": replace(PONG, env="BreakoutNoFrameskip-v4"),
    "qbert": replace(PONG, env="QbertNoFrameskip-v4", held_out=True),
    "riverraid": replace(PONG, env="RiverraidNoFrameskip-v4"),
    "montezuma": Workload(GAME, 128, 128, 2048, 4, "nature", "sb3", 0, 1, RND),
}
COMMANDS = {
    "train-cartpole": "train CartPole-v1",
    "solve-keycorridor": f"train {GRID} --stop-at-success 0.95",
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


def measure(script, *arguments, python=sys.executable, cpus=None, path=None):
    """What a script reports, from a process of its own that may use these CPUs."""
    own = {"BENCHMARK_LAUNCHED": str(time.time())} | ({"PYTHONPATH": path} if path else {})
    done = subprocess.run(
        [python, Path(__file__).parent / script, *map(str, arguments)],
        env=ENVIRONMENT | own,
        preexec_fn=cpus and (lambda: os.sched_setaffinity(0, cpus)),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def spread(values, form):
    """The median, with the lowest and the highest."""
    if len(values) == 1:
        return f"{values[0]:{form}}"
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def markdown(headings, rows):
    columns = headings.split("; ")
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def print_table(headings, rows):
    print(f"\n{markdown(headings, rows)}", flush=True)
