"""Sweeps that share a storage, and folders of an older format."""

import json
import shutil
import sys
from pathlib import Path

import optuna
import pytest

from outrider.tools.sweep import executors

STORAGE = "sqlite:///shared.db"
TINY = "env = 'CartPole-v1'\nnum_envs = 2\nnum_steps = 16\ntotal_steps = 32\neval_every = 0\n"


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(
        executors.LocalExecutor, "train", lambda _, *given: executors.train_until(*given)
    )


@pytest.fixture
def sweep(command):
    def run(text, out):
        Path("mine.toml").write_text(f"{TINY}{text}")
        status, _, error = command("sweep", "mine.toml", "--out", out, "--jobs", 1)
        assert status == 0, error
        return json.loads(Path(out, "sweep.json").read_text())["trials"]

    return run


def search(trials, key="gamma"):
    options = f"trials = {trials}\nprune = false\nstorage = '{STORAGE}'\nmetric = 'step'"
    return f"[sweep]\n{options}\n[search]\n{key} = {{low = 0.5, high = 0.9}}"


def studies():
    return {each.study_name: each.n_trials for each in optuna.get_all_study_summaries(STORAGE)}


def as_format_1(folder):
    record = json.loads((path := Path(folder, "sweep.json")).read_text())
    path.write_text(json.dumps(record | {"format": 1}))
    Path(folder, "study-name").unlink(missing_ok=True)


def test_sweeps_of_one_name_in_one_storage_keep_their_own_trials(sweep):
    sweep(search(1), "a/tuning")
    (trial,) = sweep(search(1, "ent_coef"), "b/tuning")
    assert [*trial["point"]] == ["ALGO.ent_coef"]
    shutil.move("b/tuning", "moved")
    assert trial in sweep(search(2, "ent_coef"), "moved")
    assert studies() == {"tuning": 1, "tuning-2": 2}


def test_a_search_of_format_1_goes_on_with_its_study(sweep):
    (trial,) = sweep(search(1), "tuning")
    as_format_1("tuning")
    assert trial in sweep(search(2), "tuning")
    assert studies() == {"tuning": 2}


def test_a_sweep_with_a_setting_that_is_gone_keeps_its_trials(sweep):
    (trial,) = sweep("[grid]\nepochs = [1]", "old")
    record = json.loads(Path("old/sweep.json").read_text()) | {"format": 2, "config_format": 2}
    record["identity"]["settings"]["rollout.first_observations"] = False
    Path("old/sweep.json").write_text(json.dumps(record))
    assert trial in sweep("rollout.first_observations = false\n[grid]\nepochs = [1, 2]", "old")


def test_an_old_sweep_goes_on_with_a_metric_that_has_been_renamed(sweep, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "TINY", TINY.replace("CartPole-v1", "Hopper-v5"))
    text = "max_episode_steps = 8\n[sweep]\nmetric = 'episode/x_position{}'\n[grid]\nepochs = {}"
    (trial,) = sweep(text.format("_last_mean", [1]), "old")
    (log,) = Path("old").glob("*/*/metrics.jsonl")
    log.write_text(log.read_text().replace("_last_mean", "_mean"))
    record = json.loads(Path("old/sweep.json").read_text())
    Path("old/sweep.json").write_text(json.dumps(record | {"format": 2}))
    for epochs in ([1, 2], [1, 2, 3]):
        trials = sweep(text.format("_mean", epochs), "old")
        assert trial in trials
        assert {each["status"] for each in trials} == {"finished"}


def test_windows_is_refused_before_any_work(command, monkeypatch):
    Path("mine.toml").write_text(TINY)
    monkeypatch.setattr("outrider.system.child.sys", type(sys)("sys"))
    monkeypatch.setattr("outrider.system.child.sys.platform", "win32", raising=False)
    status, _, error = command("sweep", "mine.toml")
    assert (status, "Windows" in error, Path("runs").exists()) == (2, True, False)
