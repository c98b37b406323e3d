"""Sweeps: locally, and on a Ray cluster."""

import atexit
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from helpers import (
    TOYS,
    assert_same_run,
    is_alive,
    summary,
    train,
    updates_logged,
    wait_until,
    with_loopback_only,
)

import outrider
from outrider.cli import main
from outrider.config import migrate
from outrider.config.code import Code
from outrider.tools.sweep import executors

BASE = f"env = {f'{TOYS}:Match'!r}\nnum_envs = 4\nnum_steps = 16\neval_every = 0\ndevice = 'cpu'\n"
SWEEP = ["sweep", "mine.toml", "--trust-code"]


def write(text, steps=384):
    Path("mine.toml").write_text(f"{BASE}total_steps = {steps}\n{text}")


def trials():
    return json.loads(Path("runs/mine/sweep.json").read_text())["trials"]


@pytest.fixture
def in_process(monkeypatch):
    """Runs without processes of their own, and notes each one that is asked for."""
    asked = []

    def train_here(self, settings, code, folder, until):
        asked.append(folder)
        executors.train_until({"run.threads": 1, **settings}, code, folder, until)

    monkeypatch.setattr(executors.LocalExecutor, "train", train_here)
    return asked


def test_a_grid_is_ranked_and_can_grow(command, in_process):
    grid = "seeds = [0, 1]\n[bonus]\nweight = 0.1\n"
    grid += "[grid]\nbonus = ['none', 'rnd']\nppo.learning_rate = "
    write(grid + "[1e-9, 0.01]")
    status, out, _ = command(*SWEEP, "--jobs", 1)
    assert (status, len(in_process)) == (0, 8)
    assert [each["point"]["ppo.learning_rate"] for each in trials()] == [0.01, 0.01, 1e-9, 1e-9]
    assert f"\n1     {sum(trials()[0]['scores']) / 2:.4g} +/- " in out
    outrider.train(config="runs/mine/best.toml", run_dir="best", threads=1, trust_code=True)
    assert_same_run("best", f"runs/mine/{trials()[0]['name']}/seed-0")
    write(grid + "[1e-9, 0.01, 0.003]")
    assert (command(*SWEEP, "--jobs", 1)[0], len(in_process), len(trials())) == (0, 12, 6)
    write(grid + "[0.01]", steps=128)
    assert "other settings" in command(*SWEEP)[2]


def test_a_search_prunes_and_goes_on_where_it_was(command, in_process, monkeypatch):
    search = "[search]\nlearning_rate = {low = 1e-7, high = 1e-6, log = true}\n"
    search += "seed = {low = 0, high = 999}\nepochs = {low = 1, high = 2}"
    write(f"[sweep]\ntrials = 12\njobs = 1\n{search}\npolicy.squash = [false]", steps=256)
    real = executors.LocalExecutor.train
    with monkeypatch.context() as patch:
        patch.setattr(
            executors.LocalExecutor,
            "train",
            lambda *e: real(*e) if len(in_process) < 6 else sys.exit(9),
        )
        with pytest.raises(SystemExit):
            command(*SWEEP)
    assert summary(*Path("runs/mine/trial-001").iterdir())["steps"] == 128
    assert command(*SWEEP)[0] == 0
    assert [each.parent.name for each in in_process[:9]] == ["trial-000"] * 4 + [
        "trial-001"
    ] * 4 + ["trial-002"]
    assert (len(trials()), trials()[0]["status"], trials()[-1]["status"]) == (
        12,
        "finished",
        "pruned",
    )
    assert summary(*Path("runs/mine", trials()[-1]["name"]).iterdir())["steps"] < 256
    assert all(each["point"]["ALGO.epochs"] in (1, 2) for each in trials())
    asked = len(in_process)
    assert (command(*SWEEP)[0], len(in_process)) == (0, asked)


def test_a_crash_stops_no_other_trial_and_a_killed_sweep_resumes(start):
    faults = "[{fault = 'die'}, {fault = 'none'}]"
    write(f"checkpoint.seconds = 0.01\n[grid]\nenv_kwargs = {faults}", steps=3200)
    Path("mine.toml").write_text(Path("mine.toml").read_text().replace(":Match", ":Faulty"))
    process = start(*SWEEP, "--jobs", 2)
    wait_until(
        lambda: any(updates_logged(e) > 3 for e in Path().glob("runs/mine/*/seed-0")), process
    )
    children = psutil.Process(process.pid).children()
    process.kill()
    wait_until(lambda: not any(map(is_alive, children)), seconds=20)
    out, error = start(*SWEEP).communicate()
    assert [each["status"] for each in trials()] == ["finished", "failed"], error
    assert "died with status 3" in out
    assert "Resuming" in Path("runs/mine", trials()[0]["name"], "seed-0/console.log").read_text()


def on_a_ray_cluster():
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(32).hex()}
    head = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--num-cpus=2"]
    head += ["--node-ip-address=127.0.0.1", "--port=6399", "--include-dashboard=false"]
    subprocess.run([*head, "--disable-usage-stats", "--object-store-memory=100000000"], check=True)
    import ray

    def another(out, address):
        (trial,) = outrider.sweep("short.toml", out, ray=address, trust_code=True, quiet=True)
        return trial.status

    Path("short.toml").write_text(f"{BASE}total_steps = 64\nspeed.fast_paths = false")
    assert main([*SWEEP, "--ray", "127.0.0.1:6399"]) == 0
    on_sigterm = signal.getsignal(signal.SIGTERM)
    assert another("second", "127.0.0.1:6399") == "finished"
    assert (ray.is_initialized(), signal.getsignal(signal.SIGTERM)) == (False, on_sigterm)

    ray.init("127.0.0.1:6399")
    kept = ray.put("the user's own")
    assert another("third", "localhost:6399") == "finished"
    with pytest.raises(outrider.UsageError, match="connected to Ray at"):
        another("elsewhere", "127.0.0.1:6400")
    assert ray.get(kept) == "the user's own"


def test_a_ray_cluster_runs_sweep_after_sweep_and_brings_the_trials_back():
    write("[grid]\nnum_steps = [16, 1e12]", steps=128)
    with_loopback_only(on_a_ray_cluster)
    assert [each["status"] for each in trials()] == ["finished", "failed"]
    outrider.train(config="runs/mine/best.toml", run_dir="here", threads=1, trust_code=True)
    assert_same_run("here", f"runs/mine/{trials()[0]['name']}/seed-0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\nlerning_rate = [1]", "Did you mean learning_rate?"),
        ("[grid]\nepochs = [1, 0]", "epochs cannot be 0"),
        ("[grid]\nepochs = 3", "should be a list"),
        ("[grid]\npreset = ['clasic']", "Did you mean classic?"),
        ("[search]\ngamma = {low = 0.9, hihg = 1}", "Did you mean high?"),
        ("[search]\ngamma = {low = 0, high = 1, log = true}", "low > 0 with log"),
        ("[sweep]\ntrails = 3", "Did you mean trials?"),
        ("seeds = [1, 1]", "a seed twice"),
    ],
)
def test_a_mistake_is_refused_before_any_trial(text, message, command):
    write(text)
    status, _, error = command(*SWEEP)
    assert (status, message in error, Path("runs").exists()) == (2, True, False), error


def test_code_in_a_sweep_file_needs_trust(command):
    write("")
    assert "--trust-code" in command("sweep", "mine.toml")[2]


def test_code_that_a_trial_inherits_needs_trust_too(command, in_process, monkeypatch, tmp_path):
    encoder = f"{TOYS.parent.parent}/examples/custom_encoder.py:Residual"
    train("CartPole-v1", encoder=encoder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    Path("mine.toml").write_text("env = 'CartPole-v1'\ninit_from = 'run'\ntotal_steps = 1")
    status, _, error = command("sweep", "mine.toml")
    assert (status, "--trust-code" in error) == (2, True)


def test_a_search_goes_on_once_its_bonuses_have_been_removed(command, in_process, monkeypatch):
    search = "[search]\nbonus = ['rnd', 'count']\n'bonus.share' = [0.1, 0.5]"
    write(f"[sweep]\ntrials = 1\n{search}", steps=64)
    assert command(*SWEEP)[0] == 0
    monkeypatch.setattr(migrate, "REMOVED_BONUSES", ("rnd", "count"))
    record = json.loads(Path("runs/mine/sweep.json").read_text())
    Path("runs/mine/sweep.json").write_text(json.dumps(record | {"format": 2}))
    Path("mine.toml").write_text(Path("mine.toml").read_text().replace("trials = 1", "trials = 2"))
    assert command(*SWEEP)[0] == 0
    new = next(each for each in trials() if each["name"] == "trial-001")
    assert (new["status"], new["point"]) == ("finished", {"bonus.name": "tiling"})


def test_a_search_starts_afresh_once_a_mistake_is_corrected(command, in_process):
    text = "total_steps = 1\neval_every = 0\n[sweep]\ntrials = 1\n[search]\nepochs = [1, 2]"
    for env, status in [("CartPol-v1", 2), ("CartPole-v1", 0)]:
        Path("mine.toml").write_text(f"env = '{env}'\n{text}")
        assert command(*SWEEP)[0] == status


def test_a_signal_stops_a_sweep_whose_trial_is_just_starting(start):
    write("", steps=10**9)
    process = start(*SWEEP)
    wait_until(psutil.Process(process.pid).children, process)
    time.sleep(1)
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 143


def test_a_trial_that_is_slow_to_start_and_to_exit_stops_quietly(capfd):
    def slow():
        atexit.register(time.sleep, 5)
        Path("begun").touch()
        time.sleep(600)

    pool, code = executors.LocalExecutor(jobs=1, runs=1, cpus_a_run=1), Code()
    with ThreadPoolExecutor() as threads:
        trial = threads.submit(pool.train, {"env": code.take("env", slow)}, code, Path("run"), 1)
        wait_until(lambda: Path("begun").exists() or trial.done())
        pool.close()
    assert "the run died" in str(trial.exception())
    assert "Traceback" not in capfd.readouterr().err
