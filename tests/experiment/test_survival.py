"""Signals, crashes, full disks and bad numbers, in real processes."""

import random
import resource
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from helpers import (
    SMALL,
    TOYS,
    assert_same_run,
    flags,
    is_alive,
    saved,
    summary,
    train,
    updates_logged,
    wait_until,
)
from killing import kill_and_compare
from toys import Faulty, Match

import outrider
from outrider import RunError
from outrider.system.child import Child

ENDLESS = ["train", f"{TOYS}:Match", *flags(SMALL)]
ENDLESS += ["--run-dir", "run", "--total-steps", "1G"]


def steps_saved(run="run"):
    return saved(run)["step"]


@pytest.mark.parametrize(("case", "steps"), [("minigrid", 2500), ("vpg", 6000)])
def test_sigkill_at_random_moments_loses_nothing(case, steps, tmp_path):
    shorter = {"total-steps": steps}
    kills, _ = kill_and_compare(case, 2, tmp_path, random.Random(case), shorter)
    assert kills >= 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_saves_and_exits(number, start):
    process = start(*ENDLESS, "--env.processes", 2)
    wait_until(lambda: updates_logged("run") > 1, process)
    with pytest.raises(outrider.UsageError, match="another process is training"):
        outrider.resume("run", trust_code=True)
    for each in (*psutil.Process(process.pid).children(), process):
        each.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    assert (summary("run")["status"], steps_saved()) == ("stopped", 64 * updates_logged("run"))


def hung(start, *more):
    fault = ["--env-kwargs", '{"fault": "hang", "after": 20}', "--rollout.warmup-steps", 0]
    fault += ["--rollout.stagger", "false", "--bonus", "none"]
    process = start(*ENDLESS[:1], f"{TOYS}:Faulty", *ENDLESS[2:], *fault, *more)
    wait_until(lambda: updates_logged("run") == 1, process)
    return process


def test_a_second_sigint_exits_at_once(start):
    process = hung(start, "--env.processes", 0)

    def interrupted():
        process.send_signal(signal.SIGINT)
        return process.poll() is not None

    wait_until(interrupted, pause=1, seconds=30)
    assert process.returncode in (130, -signal.SIGINT)
    assert steps_saved() < 128


def test_no_child_outlives_sigkill(start):
    process = hung(start, "--env.processes", 2)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert len(children) == 2
    wait_until(lambda: not any(map(is_alive, children)), seconds=20)


def test_a_full_disk_leaves_the_last_checkpoint_whole(start):
    train(f"{TOYS}:Match", "whole")
    train(f"{TOYS}:Match", callback=lambda _: False)

    def limit_files():  # logs still fit, but no checkpoint does
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    process = start("resume", "run", preexec_fn=limit_files)
    error = process.communicate()[1]
    assert process.returncode == 1
    assert "The last checkpoint is whole" in error and "Traceback" not in error
    assert (steps_saved(), [*Path("run").rglob("*.partial")]) == (64, [])
    outrider.resume("run", quiet=True)
    assert_same_run("whole", "run")


@pytest.mark.parametrize(
    ("fault", "processes", "message"),
    [
        ("observation", 0, "non-finite observation in environment 0 of .* at step 164"),
        ("reward", 2, "non-finite reward in environment 0 of .* at step 164"),
        ("huge", 0, r"non-finite loss \(.*value_loss.*\) while training on .* at step 192"),
        ("raise", 2, r'(?s)toys.py", line.*my own bug'),
        ("die", 2, "environments 0 to 1 died with status 3"),
        ("hang", 2, "environments 0 to 1 hung: no answer in 2 s"),
    ],
)
def test_a_fault_stops_the_run_and_leaves_the_last_good_checkpoint(fault, processes, message):
    settings = {"env.processes": processes, "checkpoint.seconds": 1e-9, "rollout.warmup_steps": 0}
    settings |= {"env.timeout": 2} if fault == "hang" else {}
    with pytest.raises(RunError, match=message):
        train(lambda: Faulty(fault), reward={"scaling": "none", "normalize_values": 0}, **settings)
    assert (summary("run")["status"], steps_saved()) == ("failed", 128)
    assert torch.tensor(outrider.load("run").value([1, 0, 0])).isfinite()


def test_the_timeout_of_a_step_does_not_cut_a_slow_start_short():
    child = Child("a slow one", timeout=0.1)
    child.call(lambda: time.sleep(0.5) or threading.Event())
    with pytest.raises(RunError, match=r"hung: no answer in 0\.1 s"):
        child.call("wait")
    child.end()


class Kinked(outrider.Loss):
    def forward(self, batch, outputs):
        return (outputs.features * 0).sum().sqrt()  # 0, with an infinite slope


class Broken(outrider.Bonus):
    def score(self, rollout):
        return torch.full(rollout.shape, torch.nan)


@pytest.mark.parametrize(
    ("settings", "quantity"), [({"extra_loss": Kinked}, "gradient"), ({"bonus": Broken}, "bonus")]
)
def test_a_non_finite_quantity_is_named(settings, quantity):
    with pytest.raises(RunError, match=f"non-finite {quantity}.* at step 64"):
        train(Match, **settings)
    assert steps_saved() == 0
