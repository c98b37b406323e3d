"""Train at a usual size and at ten times that, to see time and memory grow no faster than the job.

Time is the processor's, for a whole run with its checkpoints and one resume. Then each limit is
passed, under a cap on memory and time, to see that the refusal is quick.
"""

import json
import resource
import sys
import tempfile
import time
from contextlib import chdir, redirect_stderr
from io import StringIO
from pathlib import Path

import gymnasium as gym
import numpy as np
import records
from gymnasium import spaces
from workloads import measure, processor

USUAL = {
    "depth": ("Levels of a nested Dict", 6),
    "parts": ("Parts of a Dict", 20),
    "width": ("Numbers in an observation", 2_000),
    "options": ("Options of a discrete action", 1_000),
    "info": ("Entries of `info`", 100),
    "steps": ("Steps of an episode that never ends", 4_000),
}
FACTOR = 10
CAPS = {resource.RLIMIT_DATA: 2 * 10**9, resource.RLIMIT_CPU: 30}
VALUES = [round(0.001 * n, 3) for n in range(1, 101)]
GRID = (
    f'env = "CartPole-v1"\n[grid]\nlearning_rate = {VALUES}\nent_coef = {VALUES}\ngamma = {VALUES}'
)
SIZED = f"{__file__}:Sized"
# Each has the flags of train (or none, for a sweep), the text of FILE, and words of the refusal.
TOO_LARGE = {
    "A Dict nested 300 deep": (["--env-kwargs", '{"depth": 300}'], "", "nested more than"),
    "A Dict of 100,000 parts": (["--env-kwargs", '{"parts": 100000}'], "", "10,000 parts"),
    "A billion options": (["--env-kwargs", '{"options": 1000000000}'], "", "GB of memory"),
    "A rollout of a billion steps": (["--num-steps", "1G"], "", "GB of memory"),
    "`env_kwargs` nested 10,000 deep": (["--env-kwargs", '{"a":' * 10_000], "", "deep"),
    "A config file of 10 MB": (["--config", "FILE"], "#" * 10**7, "limit for a config"),
    "A grid of a million trials": (None, GRID, "over the limit"),
}


class Sized(gym.Env):
    def __init__(self, depth=0, parts=1, width=4, options=2, info=0, steps=None):
        self.action_space, self.length = spaces.Discrete(options), np.inf if steps else 20
        leaf = spaces.Box(0, 1, (width,))
        self.observation_space = spaces.Dict({f"p{i}": leaf for i in range(parts)})
        for _ in range(depth):
            self.observation_space = spaces.Dict(inner=self.observation_space)
        self.depth, self.shape = depth, (parts, width)
        self.info = {f"i{i}": 1.0 for i in range(info)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), self.info

    def step(self, action):
        self.time += 1
        return self.observe(), float(action % 2), self.time >= self.length, False, self.info

    def observe(self):
        rows = self.np_random.random(self.shape, np.float32)
        observation = {f"p{i}": row for i, row in enumerate(rows)}
        for _ in range(self.depth):
            observation = {"inner": observation}
        return observation


def run(**size):
    import outrider

    def make():
        return Sized(**size)

    steps = size.get("steps", 512) * 4
    settings = {"num_envs": 4, "num_steps": 128, "threads": 1, "eval_every": 0, "env.processes": 0}
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        outrider.train(make, run_dir=folder, total_steps=steps, quiet=True, **settings)
        outrider.resume(folder, env=make, total_steps=steps + 1024, quiet=True)
        return time.process_time() - began


def refuse(name):
    from outrider.cli import main

    flags, text, words = TOO_LARGE[name]
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        redirect_stderr(StringIO()) as said,
    ):
        Path("FILE").write_text(text)
        status = main(["train", SIZED, *flags] if flags else ["sweep", "FILE"])
    if status != 2 or words not in said.getvalue():
        sys.exit(f"{name} was not refused as it should be: {said.getvalue()}")
    return time.process_time()  # since Python started


def report(seconds):
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(json.dumps({"seconds": seconds, "gb": peak}))


def measure_all():
    commit, sizes, too_fast = records.current_commit(), {}, []
    refusals = {name: measure("growth.py", name) for name in TOO_LARGE}
    for name, (title, size) in USUAL.items():
        sizes[title] = [measure("growth.py", name, e) | {"size": e} for e in (size, FACTOR * size)]
        usual, large = sizes[title]
        too_fast += [f"{title}: {k}" for k in ("seconds", "gb") if large[k] > FACTOR * usual[k]]
    figures = {"cpu": processor(), "refusals": refusals, "sizes": sizes}
    records.save("growth", "inputs", command="make bench-growth", commit=commit, **figures)
    sys.exit(f"Grew faster than the job: {too_fast}" if too_fast else 0)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [name, size]:
            run()  # the imports and caches, which no size changes
            report(run(**{name: int(size)}))
        case [name]:
            for what, cap in CAPS.items():
                resource.setrlimit(what, (cap, cap))
            report(refuse(name))
        case _:
            measure_all()
