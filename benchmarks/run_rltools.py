"""One workload on RLtools, which compiles its whole loop around Gymnasium's environments.

Usage: run_rltools.py WORKLOAD THREADS
"""

import os
import sys
import time

from workloads import WORKLOADS, report

workload = WORKLOADS[sys.argv[1]]
os.environ["OPENBLAS_NUM_THREADS"] = sys.argv[2]

import gymnasium as gym  # noqa: E402
import rltools  # noqa: E402


def make():
    env = gym.wrappers.RescaleAction(gym.make(workload.env, disable_env_checker=True), -1, 1)
    env.reset(seed=0)
    return env


updates = workload.untimed + workload.timed
ppo = rltools.PPO(
    make,
    enable_evaluation=False,
    interface_name=sys.argv[1],
    STEP_LIMIT=updates + 1,
    N_ENVIRONMENTS=workload.num_envs,
    ON_POLICY_RUNNER_STEPS_PER_ENV=workload.num_steps,
    BATCH_SIZE=workload.minibatch_size,
    N_EPOCHS=workload.epochs,
    # Its coarse tanh, which is the quicker of its two.
    ACTOR_ACTIVATION_FUNCTION="FAST_TANH",
    CRITIC_ACTIVATION_FUNCTION="FAST_TANH",
)
state, marks = ppo.State(0), [(time.time(), 0)]
for update in range(updates):
    state.step()
    marks.append((time.time(), (update + 1) * workload.rollout))
report(marks, workload.untimed * workload.rollout)
