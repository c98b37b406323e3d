"""One workload on Outrider, through its public API, with the peer's network and work.

Usage: run_outrider.py WORKLOAD THREADS [updates=N] [SETTING=VALUE...]
"""

import sys
import tempfile
import time
import zlib

import psutil
from safetensors import safe_open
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
if workload.network == "mlp":
    settings |= {"network.hidden": "64,64", "network.activation": "tanh", "ppo.optimizer": "adam"}
    settings |= {"network.layer_norm": False, "gamma": 0.99, "reward.value_lambda": "auto"}
    settings |= {"recompute_advantages": False, "rollout.stagger": False}
if workload.network == "nature":
    settings |= {"network.layer_norm": False}
settings |= dict(word.split("=") for word in [*workload.own, *sys.argv[3:]])
rollout = int(settings["num_envs"]) * workload.num_steps * int(settings.get("workers", 1))
steps = rollout * (workload.untimed + int(settings.pop("updates", workload.timed)))
tenth = max((steps // rollout - workload.untimed) // 10, 1)
marks, rows, process = [], [], psutil.Process()


def note(metrics):
    if not marks:
        marks.append((time.time() - metrics["time/elapsed"], 0))
    marks.append((time.time(), metrics["step"]))
    if metrics["step"] > workload.untimed * rollout:
        rows.append(metrics)
        if len(rows) == tenth or metrics["step"] >= steps:
            metrics["resident"] = process.memory_info().rss / 1e9
    return metrics["step"] < steps


with tempfile.TemporaryDirectory() as folder:
    outrider.train(**settings, run_dir=folder, callback=note, quiet=True)
    with safe_open(f"{folder}/checkpoints/latest.safetensors", "np") as file:
        moments = [key for key in file.keys() if key.endswith("/square") and "bonus" not in key]  # noqa: SIM118
        weights = sum(file.get_slice(key).get_shape()[0] for key in moments)
        checksum = zlib.crc32(b"".join(file.get_slice(key)[:1000].tobytes() for key in moments))
split = {
    part: 1e6 * sum(row[f"time/{part}"] for row in rows) / len(rows) / rollout for part in PARTS
}
ends = {
    name: [len(part) / sum(1 / row["time/sps"] for row in part), part[-1]["resident"]]
    for name, part in (("first", rows[:tenth]), ("last", rows[-tenth:]))
}
report(marks, workload.untimed * rollout, weights=weights, checksum=checksum, **split, **ends)
