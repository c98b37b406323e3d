"""Speed and memory away from the workloads. Writes `results/steadiness.json`."""

import argparse

import gymnasium as gym
import numpy as np
import records
from workloads import WORKLOADS, measure, print_table, processor

from outrider.system.machine import usable_cpus

LIGHT = ("minigrid", "cartpole", "halfcheetah", "pong")
PATHS = ((), ("speed.kernels=false",))


class Noise(gym.Env):
    """Pixels that never repeat."""

    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(0, 256, (4, 84, 84), np.uint8), 0.0, False, False, {}


def ours(name, *settings):
    return measure("run_outrider.py", name, usable_cpus(), *settings)


def longer():
    """Ten times the steps; Steps/s, first tenth; Last tenth; GB, after a tenth; At the end"""
    for name in LIGHT:
        run = ours(name, f"updates={10 * WORKLOADS[name].timed}")
        (early, before), (late, after) = run["first"], run["last"]
        yield name, f"{early:,.0f}", f"{late:,.0f}", f"{before:.2f}", f"{after:.2f}"


def wider():
    """Ten times the environments; Environments; µs a step; Peak, GB"""
    for name in LIGHT:
        workload = WORKLOADS[name]
        run = ours(
            name, f"num_envs={10 * workload.num_envs}", f"updates={max(workload.timed // 5, 1)}"
        )
        yield name, 10 * workload.num_envs, f"{1e6 / run['sps']:,.0f}", f"{run['peak_gb']:.2f}"


def memory():
    """atari-rnd; Peak, GB"""
    yield "512 environments", f"{ours('montezuma', 'num_envs=512')['peak_gb']:.2f}"


def games():
    """Pong's settings on; Steps/s; Without kernels"""
    for env in ("ALE/Seaquest-v5", "CarRacing-v3", f"{__file__}:Noise"):
        runs = [ours("pong", f"env={env}", "updates=1", *path) for path in PATHS]
        yield env.rpartition(":")[2], *(f"{run['sps']:,.0f}" for run in runs)


def checkpoints():
    """A checkpoint of; Seconds; Share of the default 60 s"""
    for name, more in (("minigrid", ()), ("montezuma", ("num_envs=16", "updates=3"))):
        run = ours(name, "checkpoint.seconds=1e-9", *more)
        seconds = run["recording"] * 1e-6 * WORKLOADS[name].num_steps * (16 if more else 64)
        seconds *= 3 / 2 if more else 1  # the first of its three updates follows no checkpoint
        yield name, f"{seconds:.3f}", f"{seconds / 60:.2%}"


if __name__ == "__main__":
    tables = {table.__name__: table for table in (longer, wider, memory, games, checkpoints)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    names, commit = parser.parse_args().only, records.current_commit()
    for name in names:
        table = {"headings": tables[name].__doc__, "rows": [*tables[name]()]}
        command = f"make bench-steadiness ARGS='--only {name}'"
        records.save("steadiness", name, command=command, commit=commit, cpu=processor(), **table)
        print_table(**table)
