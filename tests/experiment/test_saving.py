"""Work is never lost: not to a signal, a closed pipe, a hang or a replaced folder."""

import ctypes
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import (
    SMALL,
    TOYS,
    assert_same_run,
    flags,
    rows,
    saved,
    summary,
    train,
    updates_logged,
    wait_until,
)
from toys import Match

import outrider
from outrider import RunError, UsageError

QUIET = {"rollout.warmup_steps": 0, "env.processes": 0}
ENDLESS = [*flags(SMALL), "--run-dir", "run", "--total-steps", "1G", "--speed.fast-paths", "false"]


def stop(_):
    return False


class Troubled(Match):
    """Calls `trouble` at each step, once two updates are logged."""

    def __init__(self, trouble=lambda: None):
        super().__init__()
        self.trouble = trouble

    def step(self, action):
        if updates_logged("run") >= 2:
            self.trouble()
        return super().step(action)


def assert_resumes_exactly():
    assert saved("run")["step"] == rows("run")[-1]["step"]
    outrider.resume("run", env=lambda: Troubled(), quiet=True)
    assert_same_run(train(lambda: Troubled(), "whole", **QUIET), "run")


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_a_warning_signal_saves_and_stops(name):
    number = getattr(signal, name)
    before = signal.signal(number, signal.SIG_DFL)
    with pytest.raises(SystemExit, match=str(128 + number)):
        train(Match, callback=lambda _: signal.raise_signal(number))
    assert signal.signal(number, before) == signal.SIG_DFL
    assert (summary("run")["reason"], saved("run")["step"]) == (f"received {name}", 64)


def test_a_signal_that_the_user_ignores_stays_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as nohup does
    run = train(Match, callback=lambda _: signal.raise_signal(signal.SIGHUP))
    signal.signal(signal.SIGHUP, before)
    assert run.summary["status"] == "finished"


def test_a_signal_does_not_wait_for_a_long_update(monkeypatch):
    def signalled_and_slow():
        signal.raise_signal(signal.SIGTERM)
        time.sleep(100)

    monkeypatch.setattr("outrider.system.signals.SECONDS_OF_GRACE", 0.1)
    with pytest.raises(SystemExit, match="143"):
        train(lambda: Troubled(signalled_and_slow), **QUIET)
    assert (summary("run")["status"], saved("run")["step"]) == ("stopped", 128)
    assert_resumes_exactly()


def stubborn():
    while True:
        with suppress(Exception):
            time.sleep(100)


@pytest.mark.parametrize(
    ("trouble", "error", "words"),
    [(stubborn, RunError, r"hung: no answer in 1 s"), (lambda: {}["key"], KeyError, "key")],
)
def test_a_hang_or_a_crash_in_this_process_loses_no_update(trouble, error, words):
    with pytest.raises(error, match=words):
        train(lambda: Troubled(trouble), **QUIET, **{"env.timeout": 1})
    assert (summary("run")["status"], saved("run")["step"]) == ("failed", 128)
    assert_resumes_exactly()


def deaf():
    def hang():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
        ctypes.CDLL(None).sleep(600)

    return Troubled(hang)


def test_a_hang_that_cannot_be_interrupted_is_saved_and_ends_the_process(start):
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = start("train", f"{__name__}:deaf", *ENDLESS, "--env.timeout", 1, env=paths)
    assert "hung" in process.communicate(timeout=120)[1]
    assert (process.returncode, summary("run")["status"], saved("run")["step"]) == (
        1,
        "failed",
        128,
    )


def test_a_closed_pipe_saves_and_stops(start):
    process = start("train", f"{TOYS}:Match", *ENDLESS)
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(120), process.stderr.read()) == (128 + signal.SIGPIPE, "")
    assert (summary("run")["status"], saved("run")["step"]) == ("stopped", rows("run")[-1]["step"])


def test_a_schedulers_warning_to_every_process_saves_and_stops(start):
    process = start("train", f"{TOYS}:Match", *ENDLESS, "--env.processes", 2)
    wait_until(lambda: updates_logged("run") > 1, process)
    for each in (*psutil.Process(process.pid).children(), process):
        each.send_signal(signal.SIGUSR1)
    assert (process.wait(60), summary("run")["reason"]) == (138, "received SIGUSR1")


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_run_whose_folder_is_deleted_leaves_its_path_alone_and_is_rescued(is_replaced, capsys):
    def delete(metrics):
        if metrics["step"] == 128:
            shutil.rmtree("run")
            if is_replaced:
                train(Match, seed=5)
                shutil.copytree("run", "copy")

    with pytest.raises(RunError, match="deleted, moved or replaced"):
        train(Match, callback=delete)
    contents = [{e.name: e.read_bytes() for e in Path(run).rglob("*.*")} for run in ("run", "copy")]
    assert contents[0] == contents[1] and bool(contents[0]) == is_replaced
    (rescued,) = Path().glob("run-rescued-128-*")
    assert rescued.name in capsys.readouterr().err
    assert outrider.resume(rescued, quiet=True).summary["steps"] == 192


def test_a_users_own_config_in_the_folder_is_not_replaced():
    Path("run").mkdir()
    (mine := Path("run/config.toml")).write_text("# my notes\nepochs = 2")
    with pytest.raises(UsageError, match=r"config\.toml that no run wrote"):
        train(Match, config=mine, resume="auto")
    assert mine.read_text().startswith("# my notes")


def test_a_run_that_keeps_its_budget_says_so(capsys):
    train(Match, total_steps=128)
    assert train(Match, resume="auto", total_steps=64).summary["status"] == "finished"
    assert "keeps its budget of 128" in capsys.readouterr().err
    assert "total_steps = 128" in Path("run/config.toml").read_text()
