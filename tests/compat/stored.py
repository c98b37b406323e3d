"""Checks of today's code on what a release wrote. Each works on a copy, in an empty folder."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import outrider
from compat import cases, using
from compat.comparing import assert_kept


@dataclass
class StoredRun:
    folder: Path  # runs/NAME, as `writing` leaves it
    tolerance: float = 0.0

    def loads(self):
        decisions = using.decide(self._copy(), self._expected("observations"))
        assert_kept(self._expected("decisions"), decisions, self.tolerance)

    def makes_its_environment(self):
        assert_kept(self._expected("observations"), using.observe(self._copy()), self.tolerance)

    def evaluates(self):
        scores = outrider.evaluate(self._copy(), episodes=2)
        assert_kept(self._expected("scores"), scores, self.tolerance)

    def resumes(self):
        before, total = using.logs(self._copy())["metrics"], self._expected("total_steps")
        assert before[-1]["step"] < total, "the stored run has nothing left to do"
        # Only an unrepeatable run was stored with half the budget.
        extend = {"total_steps": total} if self.folder.name in cases.UNREPEATABLE else {}
        run = outrider.resume("half", quiet=True, **extend)
        assert using.logs(run)["metrics"][: len(before)] == before, "earlier rows changed"
        assert extend or run.summary["episodes_restarted_at"] == [], "episodes did not replay"
        self._assert_as_unbroken(run)

    def reports(self):
        assert_reports(self._copy(), using.read("half/summary.json")["env"].rpartition(":")[2])

    def repeats(self):
        config, total = self._copy() / "config.toml", self._expected("total_steps")
        extend = {"total_steps": total} if self.folder.name in cases.UNREPEATABLE else {}
        self._assert_as_unbroken(outrider.train(config=config, run_dir="new", quiet=True, **extend))

    def trains_afresh(self, settings):
        self._assert_as_unbroken(outrider.train(run_dir="new", quiet=True, **settings))

    def collects(self):
        old = using.episodes_in(shutil.copytree(self.folder / "dataset-v0", "old-v0"))
        assert len(old) == 2, f"Minari finds {len(old)} episodes"
        using.collect(self._copy(), "new-v0")
        assert_kept(old, using.episodes_in("new-v0"), self.tolerance)

    def is_trusted_only_by_its_author(self):
        outrider.make_env(self._copy()).close()
        with mock.patch.dict(os.environ, XDG_STATE_HOME=str(Path("stranger").resolve())):
            try:
                outrider.make_env("half")
            except outrider.UsageError:
                return
        raise AssertionError("its code ran for a user who had never named it")

    def opens_as_published(self, published):
        agent = shutil.copytree(published, "published")
        assert_kept(
            self._expected("decisions"), using.decide(agent, self._expected("observations"))
        )
        assert_kept(self._expected("scores"), outrider.evaluate(agent, episodes=2))
        env = using.read(self.folder / "half" / "summary.json")["env"]
        run = outrider.train(env, init_from=agent, run_dir="new", quiet=True, **cases.PPO)
        assert run.summary["status"] == "finished"

    def _assert_as_unbroken(self, run):
        old, new = self._expected("logs"), using.logs(run)
        assert run.summary["status"] == "finished", run.summary["reason"]
        if self.folder.name not in cases.UNREPEATABLE:
            assert_kept(old, new, self.tolerance)
            return
        assert run.summary["steps"] >= self._expected("total_steps")
        lost = set().union(*old["metrics"]) - set().union(*new["metrics"])
        assert not lost, f"no longer logged: {sorted(lost)}"

    def _copy(self):
        return Path(shutil.copytree(self.folder / "half", "half"))

    def _expected(self, part):
        return using.read(self.folder / "expected.json")[part]


def sweep_grows(folder):
    """With one more trial in its file, the sweep runs that one and keeps the others as they are."""
    shutil.copytree(folder, "sweep")
    old, saved = using.trials_in("sweep"), _checkpoints("sweep")
    new = using.sweep(cases.SWEEPS[folder.name][1], "sweep")
    assert_kept(old, new)
    assert [trial["status"] for trial in new.values()] == ["finished"] * (len(old) + 1)
    assert saved and saved.items() < _checkpoints("sweep").items(), "a trial was trained again"
    assert_reports("sweep", "CartPole-v1")


def sweep_repeats_its_best(folder, tolerance=0.0):
    best = folder / next(iter(using.trials_in(folder))) / "seed-1"
    run = outrider.train(config=folder / "best.toml", seed=1, run_dir="new", quiet=True)
    assert_kept(using.logs(best), using.logs(run), tolerance)


def assert_reports(folder, name):
    using.command("report", folder, "--out", "report.html")
    assert name in Path("report.html").read_text(), f"the report does not mention {name}"


def _checkpoints(sweep):
    files = Path(sweep).glob("*/*/checkpoints/latest.safetensors")
    return {file: file.read_bytes() for file in files}
