"""The five workloads, and the one way that a measurement is reported."""

import json
import os
import resource
import sys
import time
from dataclasses import dataclass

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


def report(workload, marks, rollout, **more):
    """`marks` holds the time at which training began, and then that at which each update ended."""
    timed = marks[workload.untimed :]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    launched = float(os.environ.get("BENCHMARK_LAUNCHED", time.time()))
    sps = rollout * (len(timed) - 1) / (timed[-1] - timed[0])
    # All that comes before the steady state, less what those steps would take in it.
    startup = timed[0] - launched - workload.untimed * rollout / sps
    print(json.dumps({"sps": sps, "startup": startup, "peak_gb": peak / 1e9, **more}))
