"""Sweeps that share a storage, and folders of an older format."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import optuna
import pytest

from outrider.config import layers
from outrider.sweeps import pools

STORAGE = "sqlite:///shared.db"
TINY = "env = 'CartPole-v1'\nnum_envs = 2\nnum_steps = 16\ntotal_steps = 32\neval_every = 0\n"


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(pools.LocalPool, "train", lambda _, *given: pools.train_until(*given))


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
    del record["config_format"]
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


def test_a_folder_of_format_1_grows_with_the_former_values(sweep, monkeypatch):
    sweep("[grid]\nepochs = [1]", "old")
    as_format_1("old")
    former = {"ppo.value_coef": 0.125, "bonus.share": 0.5}  # the second is idle
    monkeypatch.setattr(layers, "former_values", lambda version: former if version == 1 else {})
    for folder, epochs, is_former in [("old", "1, 2", 1), ("old", "1, 2, 3", 1), ("new", "2", 0)]:
        trials = sweep(f"[grid]\nepochs = [{epochs}]", folder)
        newest = max(trial["name"] for trial in trials)
        config = tomllib.loads(Path(folder, newest, "seed-0/config.toml").read_text())
        best = layers.Layer.from_file(Path(folder, "best.toml")).values
        assert (config["ppo"]["value_coef"] == 0.125) == is_former
        assert (best.get("ppo.value_coef") == 0.125) == is_former


def test_windows_is_refused_before_any_work(command, monkeypatch):
    Path("mine.toml").write_text(TINY)
    monkeypatch.setattr("outrider.system.child.sys", type(sys)("sys"))
    monkeypatch.setattr("outrider.system.child.sys.platform", "win32", raising=False)
    status, _, error = command("sweep", "mine.toml")
    assert (status, "Windows" in error, Path("runs").exists()) == (2, True, False)
