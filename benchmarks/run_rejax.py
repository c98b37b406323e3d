"""One workload on Rejax, which compiles the simulator together with its loop.

Usage: run_rejax.py WORKLOAD THREADS
"""

import os
import sys
import time

from workloads import WORKLOADS, report

workload = WORKLOADS[sys.argv[1]]
if sys.argv[2] == "1":  # XLA sizes its pool by the CPUs that it may use
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import jax  # noqa: E402
import rejax  # noqa: E402

ppo = rejax.PPO.create(
    env=workload.env.removeprefix("outrider/"),
    num_envs=workload.num_envs,
    num_steps=workload.num_steps,
    num_minibatches=workload.rollout // workload.minibatch_size,
    num_epochs=workload.epochs,
    agent_kwargs={"activation": "tanh"},
)


@jax.jit
def train(state):
    return jax.lax.fori_loop(0, workload.untimed, lambda _, old: ppo.train_iteration(old), state)


state, marks = ppo.init_state(jax.random.PRNGKey(0)), []
state = train(state)  # its types settle in the first call, so the second compiles again
for _ in range(workload.timed // workload.untimed + 1):
    state = jax.block_until_ready(train(state))
    marks.append((time.time(), int(state.global_step)))
report(marks, 0)
