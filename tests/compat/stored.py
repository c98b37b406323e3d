"""Checks of today's code on what a release wrote. Each works on a copy, in an empty folder."""

import os
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

import outrider
from compat import cases, surface, using
from compat.breaks import REMOVED, REMOVED_VALUES
from compat.comparing import assert_kept

ROUNDING = 1e-4  # between the kernels and torch, or two layouts of a dense layer's weights
BONUS_TRAINING = {"bonus/epochs", "bonus/grad_norm", "bonus/loss", "train/bonus_learning_rate"}
CLONING = {**cases.PPO, "imitation": {"pretraining": 2}}


@dataclass
class StoredRun:
    folder: Path  # runs/NAME, as `writing` leaves it
    version: str
    tolerance: float = 0.0

    def loads(self):
        decisions = using.decide(self._copy(), self._expected("observations"), trust_code=True)
        assert_kept(self._expected("decisions"), decisions, max(self.tolerance, ROUNDING))

    def makes_its_environment(self):
        single = cases.SINGLE.get(self.folder.name, {})
        observations = using.observe(self._copy(), trust_code=True, **single)
        assert_kept(self._expected("observations"), observations, self.tolerance)

    def evaluates(self):
        scores = outrider.evaluate(self._copy(), episodes=2, trust_code=True)
        assert_kept(self._expected("scores"), _as_released(scores), self.tolerance)

    def resumes(self):
        """Its next rollout is the unbroken run's. What is learned from then on may differ."""
        before, total = using.logs(self._copy())["metrics"], self._expected("total_steps")
        assert before[-1]["step"] < total, "the stored run has nothing left to do"
        # Only an unrepeatable run was stored with half the budget.
        extend = {"total_steps": total} if self.folder.name in cases.UNREPEATABLE else {}
        run = outrider.resume("half", quiet=True, trust_code=True, **extend)
        assert using.logs(run)["metrics"][: len(before)] == before, "earlier rows changed"
        self._assert_finished(run)
        if not extend and (self.version, self.folder.name) not in cases.CORRECTED:
            assert run.summary["episodes_restarted_at"] == [], "episodes did not replay"
            old, new = self._expected("logs"), using.logs(run)
            step = old["metrics"][len(before)]["step"]
            old, new = ([e for e in logs["episodes"] if e["step"] <= step] for logs in (old, new))
            assert_kept(old, new, max(self.tolerance, ROUNDING))

    def reports(self):
        name = _settings(self._copy() / "config.toml")["algo"]
        assert_reports("half", name)

    def repeats(self):
        """Its config trains a new run, which has each of its settings that still exists."""
        config, total = self._copy() / "config.toml", self._expected("total_steps")
        extend = {"total_steps": total} if self.folder.name in cases.UNREPEATABLE else {}
        run = outrider.train(config=config, run_dir="new", quiet=True, trust_code=True, **extend)
        self._assert_finished(run)
        old, new = _settings(config), _settings(run.dir / "config.toml")
        if ("bonus.name", old.get("bonus.name")) in REMOVED_VALUES:
            assert new["bonus.name"] == "tiling"
            old = {key: value for key, value in old.items() if not key.startswith("bonus.")}
        changed = {key for key in old.keys() & new.keys() if old[key] != new[key]}
        assert changed <= {
            "format",
            "env.id",
            "env.kwargs",
            "speed.kernels",
            *["run.total_steps"] * len(extend),
        }
        lost = {key for key in old.keys() - new.keys() if not key.startswith("speed.")}
        assert lost <= REMOVED, f"no longer set: {sorted(lost - REMOVED)}"

    def is_refused_anew(self):
        """A new run needs observations that fit their space, as the changelog says."""
        with pytest.raises(outrider.UsageError, match="does not fit its space"):
            self.repeats()

    def collects(self):
        old = using.episodes_in(shutil.copytree(self.folder / "dataset-v0", "old-v0"))
        assert len(old) == 2, f"Minari finds {len(old)} episodes"
        using.collect(self._copy(), "new-v0")
        assert_kept(old, using.episodes_in("new-v0"), self.tolerance)
        env = using.read("half/summary.json")["env"]
        run = outrider.train(env, demonstrations="old-v0", run_dir="new", quiet=True, **CLONING)
        assert run.summary["used_demonstrations"]

    def is_refused_to_a_stranger(self):
        with mock.patch.dict(os.environ, XDG_STATE_HOME=str(Path("stranger").resolve())):
            try:
                outrider.make_env(self._copy())
            except outrider.UsageError:
                return
        raise AssertionError("its code ran for a user who had never named it")

    def opens_as_published(self, published):
        agent = shutil.copytree(published, "published")
        decisions = using.decide(agent, self._expected("observations"))
        assert_kept(self._expected("decisions"), decisions, max(self.tolerance, ROUNDING))
        assert_kept(self._expected("scores"), outrider.evaluate(agent, episodes=2), self.tolerance)
        env = using.read(self.folder / "half" / "summary.json")["env"]
        run = outrider.train(env, init_from=agent, run_dir="new", quiet=True, **cases.PPO)
        assert run.summary["status"] == "finished"

    def _assert_finished(self, run):
        assert run.summary["status"] == "finished", run.summary["reason"]
        assert run.summary["steps"] >= self._expected("total_steps")
        logged = set().union(*map(_as_released, using.logs(run)["metrics"]))
        lost = set().union(*self._expected("logs")["metrics"]) - logged
        if any(self.folder.name == f"bonus-{name}" for _, name in REMOVED_VALUES):
            lost -= BONUS_TRAINING  # the bonus that takes its place has no network
        assert not lost, f"no longer logged: {sorted(lost)}"

    def _copy(self):
        shutil.rmtree("half", ignore_errors=True)
        return Path(shutil.copytree(self.folder / "half", "half"))

    def _expected(self, part):
        return using.expected(self.folder)[part]


def _as_released(metrics):
    """Up to 0.2.0, KEY_mean was the mean of an episode's last values, without saying so."""
    return metrics | {key.replace("_last_mean", "_mean"): metrics[key] for key in metrics}


def _settings(file):
    return dict(surface.flatten(tomllib.loads(Path(file).read_text())))


def sweep_grows(folder):
    """With one more trial in its file, the sweep runs that one and keeps the others as they are."""
    shutil.copytree(folder, "sweep")
    old, saved = using.trials_in("sweep"), _checkpoints("sweep")
    new = using.sweep(cases.SWEEPS[folder.name][1], "sweep")
    assert_kept(old, new)
    assert [trial["status"] for trial in new.values()] == ["finished"] * (len(old) + 1)
    assert saved and saved.items() < _checkpoints("sweep").items(), "a trial was trained again"
    assert_reports("sweep", "CartPole-v1")


def sweep_repeats_its_best(folder):
    best = folder / next(iter(using.trials_in(folder))) / "seed-1" / "config.toml"
    run = outrider.train(config=folder / "best.toml", seed=1, run_dir="new", quiet=True)
    old, new = _settings(best), _settings(run.dir / "config.toml")
    assert_kept({k: old[k] for k in ("ppo.learning_rate", "ppo.clip")}, new)  # the swept ones


def assert_reports(folder, name):
    using.command("report", folder, "--out", "report.html")
    assert name in Path("report.html").read_text(), f"the report does not mention {name}"


def _checkpoints(sweep):
    files = Path(sweep).glob("*/*/checkpoints/latest.safetensors")
    return {file: file.read_bytes() for file in files}
