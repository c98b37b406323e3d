"""Runs of code that has no name are seeds of one experiment only if it is the same code."""

import os
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import train
from toys import Counting

import outrider
from outrider.runs.finding import experiment_of, find_runs
from outrider.system.identity import identity_of
from outrider.system.references import Instance
from outrider.tools.report.history import History, differences, group_seeds

SCRIPT = """
import argparse, functools, gymnasium as gym, numpy as np, os, threading, toys
from outrider.system.identity import identity_of
args = argparse.Namespace(size=3, seed=os.getpid())
class Mine(toys.Counting):
    names, lock = {"a", "b", "c"}, threading.Lock()
    def __init__(self):
        super().__init__(args.size)
        self.rng = np.random.default_rng()
    def begin(self):
        return self.t in {"x", "y", "z"}
for code in (Mine, Mine(), lambda: Mine(), functools.partial(Mine), gym.make("CartPole-v1")):
    print(identity_of(code))
"""


def paying(reward):
    return lambda: Counting(reward=reward)


def local_class(reward):
    class Mine(Counting):
        def outcome(self, action):
            return reward, True, False

    return Mine


def reading_a_global(value):
    return eval("lambda: [Counting(SIZE) for _ in 'a'][0]", {"SIZE": value, "Counting": Counting})


def reading_arguments(value):
    args = Namespace(size=value, seed=os.urandom(8))
    table = vars(args)
    return lambda: Counting(args.size, reward=table["size"])


@pytest.mark.parametrize(
    "make",
    [
        paying,
        local_class,
        reading_a_global,
        reading_arguments,
        lambda value: eval(f"lambda: Counting({value})"),
        lambda value: lambda size=value: Counting(size),
        lambda value: paying(np.full(5000, value)),
        lambda value: paying(torch.tensor(value)),
        lambda value: partial(Counting, value),
        lambda value: Counting(value).observe,
        lambda value: Instance(gym.wrappers.TimeLimit(Counting(value), 9)),
    ],
)
def test_an_identity_follows_the_code_and_its_values(make):
    assert identity_of(make(1)) == identity_of(make(1)) != identity_of(make(2))


def test_an_identity_is_the_same_in_another_process_and_on_another_line():
    def identities(number):
        env = os.environ | {"PYTHONHASHSEED": str(number), "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, "-c", "\n" * number + SCRIPT], env=env)

    assert len({*(first := identities(1)).split()}) == 5
    assert first == identities(2)


def test_different_lambdas_are_not_pooled_and_seeds_of_one_are():
    def sizes():
        groups = group_seeds([History.read(each) for each in find_runs(["all"])])
        assert len({*differences(groups)["env.id"]}) == len(groups)
        return [len(each.runs) for each in groups]

    for seed, reward in enumerate((1, 1, 2)):
        train(paying(reward), f"all/{seed}", seed=seed, callback=lambda _: False)
    assert outrider.resume("all/0", env=paying(1), quiet=True).summary["steps"] == 192
    assert sizes() == [2, 1]
    with pytest.raises(outrider.UsageError, match=r"differ in .*env\.id"):
        outrider.publish("all", to="agent")
    for file in Path("all").glob("*/code.json"):  # then nothing says that any two are the same
        file.unlink()
    assert sizes() == [1, 1, 1]


def test_an_instance_stays_one_experiment_until_its_user_changes_it():
    env = gym.make("CartPole-v1")
    for seed in range(3):
        if seed == 2:
            env.unwrapped.gravity = 1.0
        train(env, f"all/{seed}", seed=seed, num_envs=1, total_steps=16)
    first, second, changed = map(experiment_of, find_runs(["all"]))
    assert first == second != changed
