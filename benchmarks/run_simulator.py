"""One workload's simulator alone, under random actions: EnvPool, with nothing around it.

Usage: run_simulator.py WORKLOAD THREADS
"""

import sys
import time
from functools import partial

import envpool
import numpy as np
from workloads import WORKLOADS, report

from outrider.envs.envpool_direct import direct
from outrider.envs.finding import find_task
from outrider.settings.task import EnvSettings

SECONDS = 1.5

workload = WORKLOADS[sys.argv[1]]
name, options = find_task(EnvSettings(id=workload.env), None).family.pool_task()
options |= {"num_envs": workload.num_envs, "num_threads": int(sys.argv[2])}
pool = direct(partial(envpool.make_gymnasium, name), **options)
pool.reset(ids := np.arange(workload.num_envs, dtype=np.int32))
actions = np.array([[pool.pool.action_space.sample() for _ in ids] for _ in range(97)])
steps, start = 0, time.time()
while time.time() - start < SECONDS:
    pool.send(actions[steps % len(actions)], ids)
    pool.recv()
    steps += 1
report([(start, 0), (time.time(), steps * len(ids))], 0)
