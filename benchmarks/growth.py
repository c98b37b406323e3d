"""Train at a usual size and at ten times that, to see time and memory grow no faster than the job.

Time is the processor's, for a whole run with its checkpoints and one resume.
"""

import json
import resource
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from workloads import measure, print_table, processor

USUAL = {
    "depth": ("Levels of a nested Dict", 6),
    "parts": ("Parts of a Dict", 20),
    "width": ("Numbers in an observation", 2_000),
    "options": ("Options of a discrete action", 1_000),
    "info": ("Entries of `info`", 100),
    "steps": ("Steps of an episode that never ends", 4_000),
}
FACTOR, FORMS = 10, {"seconds": ".1f", "gb": ".2f"}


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


def row(name, too_fast):
    title, size = USUAL[name]
    usual, large = (measure("growth.py", name, each) for each in (size, FACTOR * size))
    cells = [f"{usual[key]:{form}} to {large[key]:{form}}" for key, form in FORMS.items()]
    too_fast.extend(f"{title}: {key}" for key in FORMS if large[key] > FACTOR * usual[key])
    return title, f"{size:,} to {FACTOR * size:,}", *cells


if __name__ == "__main__" and len(sys.argv) == 3:
    run()  # the imports and caches, which no size changes
    seconds, unit = run(**{sys.argv[1]: int(sys.argv[2])}), 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(json.dumps({"seconds": seconds, "gb": peak}))
elif __name__ == "__main__":
    print(processor())
    too_fast = []
    print_table("What grows; Size; Seconds; Peak, GB", (row(name, too_fast) for name in USUAL))
    sys.exit(f"Grew faster than the job: {too_fast}" if too_fast else 0)
