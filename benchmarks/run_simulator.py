"""One workload's simulator alone, under random actions: EnvPool or a compiled loop.

Usage: run_simulator.py WORKLOAD THREADS
"""

import sys
import time
from functools import partial
from itertools import cycle

import envpool
import numpy as np
from workloads import WORKLOADS, report

from outrider.envs.contract import Block
from outrider.envs.envpool_direct import direct
from outrider.envs.finding import find_task
from outrider.envs.opening import open_envs
from outrider.settings.task import EnvSettings
from outrider.system.seeds import Purpose, Seeds

SECONDS = 1.5


def on_envpool(task, count):
    """Return a function that takes some steps, and returns how many."""
    name, options = task.family.pool_task()
    options |= {"num_envs": count, "num_threads": int(sys.argv[2])}
    pool = direct(partial(envpool.make_gymnasium, name), **options)
    pool.reset(ids := np.arange(count, dtype=np.int32))
    actions = cycle(np.array([[pool.pool.action_space.sample() for _ in ids] for _ in range(97)]))

    def advance():
        pool.send(next(actions), ids)
        pool.recv()
        return count

    return advance


def compiled(task, count):
    """As `on_envpool`, on one thread."""
    envs = open_envs(task, count, seeds := Seeds(0, Purpose.PROBE))
    envs.reset()
    steps, empty = envs.backend.allocate(97), np.zeros(0, int)
    steps.actions[:] = [envs.spaces.actions.sample(seeds.generator(t), count) for t in range(97)]

    def advance():
        envs.backend.play(steps, empty, Block(np.arange(count), 0, 0, empty))
        return steps.rewards.size

    return advance


workload = WORKLOADS[sys.argv[1]]
task = find_task(EnvSettings(id=workload.env), None)
advance = (compiled if task.backend == "compiled" else on_envpool)(task, workload.num_envs)
steps, start = 0, time.time()
while time.time() - start < SECONDS:
    steps += advance()
report([(start, 0), (time.time(), steps)], 0)
