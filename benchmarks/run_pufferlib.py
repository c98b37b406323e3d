"""One workload on PufferLib, with its CartPole in C and the other peers' network.

Usage: run_pufferlib.py WORKLOAD THREADS
"""

import configparser
import sys
import tempfile
import time
from ast import literal_eval
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import torch
from torch import nn
from workloads import WORKLOADS, report


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = (
            nn.Sequential(
                nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, n)
            )
            for n in (2, 1)
        )

    def forward(self, observations, state=None):
        return self.actor(observations), self.critic(observations)

    forward_eval = forward


def default_settings(package):
    file = configparser.ConfigParser()
    file.read(Path(package.__file__).with_name("config") / "default.ini")
    settings = dict(file["train"])
    for key, text in settings.items():
        with suppress(ValueError):  # it is a word
            settings[key] = literal_eval(text)
    return settings


workload, marks = WORKLOADS[sys.argv[1]], []
torch.set_num_threads(int(sys.argv[2]))
# It writes into the working folder, and prints a dashboard.
with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
    import pufferlib
    from pufferlib.ocean.cartpole.cartpole import Cartpole
    from pufferlib.pufferl import PuffeRL

    settings = default_settings(pufferlib) | {
        "env": "cartpole",
        "device": "cpu",
        "use_rnn": False,
        "optimizer": "adam",
        "learning_rate": 1e-3,
        "bptt_horizon": workload.num_steps,
        "minibatch_size": workload.minibatch_size,
        "update_epochs": workload.epochs,
    }
    trainer = PuffeRL(settings, Cartpole(workload.num_envs), Policy())
    for _ in range(workload.untimed + workload.timed):
        trainer.evaluate()
        trainer.train()
        marks.append((time.time(), trainer.global_step))
    trainer.utilization.stop()
report(marks, workload.untimed * workload.rollout)
