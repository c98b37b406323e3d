"""One workload on Outrider, through its public API, with the peer's network and work.

Usage: run_outrider.py WORKLOAD THREADS [KEY=VALUE...]
"""

import sys
import tempfile
import time

from workloads import PARTS, WORKLOADS, report

import outrider

workload, threads = WORKLOADS[sys.argv[1]], int(sys.argv[2])
settings = {
    "env": workload.env,
    "num_envs": workload.num_envs,
    "num_steps": workload.num_steps,
    "minibatch_size": workload.minibatch_size,
    "epochs": workload.epochs,
    "total_steps": "10M",  # the callback stops it
    "eval_every": 0,
    "device": "cpu",
    "threads": threads,
}
if workload.network == "grid":
    settings |= {"bonus": "none", "env.observation_keys": "image"}
if workload.network == "mlp":
    settings |= {"recompute_advantages": False, "speed.compile": True}
if workload.rnd:
    settings |= {"preset": "atari-rnd", "rollout.warmup_steps": 16}
settings |= dict(word.split("=") for word in sys.argv[3:])
updates = int(settings.pop("updates", workload.untimed + workload.timed))
marks, rows = [], []


def note(metrics):
    if not marks:
        marks.append(time.time() - metrics["time/elapsed"])
    marks.append(time.time())
    rows.append(metrics)
    return len(rows) < updates


with tempfile.TemporaryDirectory() as folder:
    outrider.train(**settings, run_dir=folder, callback=note, quiet=True)
timed = rows[workload.untimed :]
steps = timed[-1]["step"] - workload.untimed * rows[0]["step"]
split = {part: 1e6 * sum(row[f"time/{part}"] for row in timed) / steps for part in PARTS}
report(workload, marks, rows[0]["step"], **split)
