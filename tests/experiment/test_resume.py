"""A run that is stopped and resumed equals one that was never touched."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers import (
    TESTS,
    TOYS,
    assert_identical,
    assert_same_run,
    rows,
    saved,
    summary,
    train,
    untimed,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from toys import Aim, Masked, Match, Recall, Sprite, Unseeded

import outrider
from outrider import UsageError
from outrider.runs import encoding
from outrider.runs.directory import locked
from outrider.system.seeds import Purpose

PIXELS = {"num_envs": 1, "num_steps": 8, "total_steps": 16, "epochs": 1}
ATARI = {**PIXELS, "num_envs": 2, "total_steps": 32, "rollout.warmup_steps": 4}


def stop(_):
    return False


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Masked, {"memory": "lstm", "bonus": "count", "num_steps": 12, "env.processes": 1}),
        (Aim, {"algo": "vpg", "policy": {"deviation": "gsde", "resample_every": 5}}),
        (Aim, {"eval_every": 64, "learning_rate": 0.05, "ppo.advantages": "running"}),
        (Aim, {"bonus": "rnd"}),
        (Recall, {"bonus": {"name": "rnd", "episodic": True}}),
        ("ALE/Venture-v5", {**ATARI, "backend": "envpool"}),
        ("outrider/NoisyMaze-v0", {"bonus": "auto"}),
        (Sprite, {"bonus": "count", "ppo.augmentation": "drac", "epochs": 1}),
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", {"env.reseed_every": 50}),
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", {"backend": "gymnasium", "env.processes": 0}),
        ("ALE/MontezumaRevenge-v5", ATARI),
        ("ALE/Breakout-v5", {**ATARI, "bonus": "rnd", "backend": "gymnasium", "env.processes": 0}),
        ("Hopper-v5", {}),
        ("Hopper-v5", {"backend": "gymnasium"}),
        ("LunarLander-v3", {"backend": "gymnasium", "num_steps": 64, "total_steps": 768}),
        ("CarRacing-v3", PIXELS),
        ("CrafterReward-v1", PIXELS),
    ],
)
def test_resuming_after_every_update_changes_nothing(env, settings):
    train(env, "whole", **settings)
    run = train(env, "parts", callback=stop, **settings)
    while run.summary["status"] != "finished":
        run = outrider.resume(run, callback=stop, quiet=True)
    assert_same_run("whole", "parts")
    assert run.summary["episodes_restarted_at"] == []


class Traced(Match):
    def step(self, action):
        if self.np_random_seed % 8 != Purpose.PROBE:
            Path("stepped").touch()
        return super().step(action)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"total_steps": 1920, "stop_at_return": 0},
        {"workers": 2},
        {"workers": 2, "worker_mode": "async"},
    ],
)
def test_a_finished_run_is_not_replayed(settings):
    settings = {"num_steps": 15, "env.processes": 0, **settings}  # so that it ends in mid-episode
    before = train(Traced, **settings).summary
    shutil.copytree("run", "copy")
    Path("stepped").unlink()
    assert train(Traced, resume="auto", **settings).summary == before
    assert not Path("stepped").exists()
    assert_same_run("copy", "run")


def test_logs_are_cut_back_to_the_checkpoint():
    train(Match, "whole")
    train(Match, "cut", checkpoint_every=64)
    shutil.copy("cut/checkpoints/step-64.safetensors", "cut/checkpoints/latest.safetensors")
    for log in (*Path("cut").glob("*.jsonl"), *Path("cut/tensorboard").iterdir()):
        log.write_bytes(log.read_bytes()[:-9])  # as if killed in the middle of a row
    outrider.resume("cut", quiet=True)
    assert_same_run("whole", "cut")


def test_resume_auto_starts_continues_and_then_does_nothing():
    train(Match, "whole")
    for steps in (64, 128, 192, 192):
        assert train(Match, resume="auto", callback=stop).summary["steps"] == steps
    assert_same_run("whole", "run")
    with pytest.raises(UsageError, match="already holds a run"):
        train(Match)


def test_extending_a_moved_run_stretches_its_schedules():
    train(Match, learning_rate=0.006, total_steps=128)
    Path("run").rename("déplacé ici")
    run = outrider.resume("déplacé ici", total_steps=256, quiet=True)
    rates = [row["train/learning_rate"] for row in rows(run)]
    assert rates == pytest.approx([0.006, 0.003, 0.003, 0.0015])
    assert "total_steps = 256" in (run.dir / "config.toml").read_text()


def test_a_run_from_a_device_that_is_absent_resumes_on_another(monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    train(Match, callback=stop)
    state, config = saved("run"), Path("run/config.toml")
    state["config"]["run.device"] = "cuda"
    Path("run/checkpoints/latest.safetensors").write_bytes(encoding.encode(state))
    config.write_text(config.read_text().replace('"cpu"', '"cuda"'))
    with pytest.raises(UsageError, match="--device cpu"):
        outrider.resume("run", device="cuda")
    assert outrider.resume("run", quiet=True).summary["steps"] == 192
    assert "the run was on cuda, which is not here" in capsys.readouterr().err


def test_a_contradiction_leaves_the_run_as_it_was():
    train(Match, callback=stop)
    with pytest.raises(UsageError, match=r"seed.* but the run in run has"):
        train(Match, resume="auto", seed=1)
    assert summary("run")["steps"] == 64


def test_a_run_from_a_lambda_resumes_when_given_it_again():
    train(lambda: Match(), "whole")
    train(lambda: Match(), callback=stop)
    Path("run").rename("later")  # this process knows nothing of that folder
    with pytest.raises(UsageError, match="Give it again"):
        outrider.resume("later")
    outrider.resume("later", env=lambda: Match(), quiet=True)
    assert_same_run("whole", "later")


def test_an_environment_that_does_not_replay_restarts_its_episodes(capsys):
    train(Unseeded, callback=stop, num_steps=12)
    run = outrider.resume("run", quiet=True)
    assert "does not replay" in capsys.readouterr().err
    assert run.summary["episodes_restarted_at"] == [48]
    assert [row["step"] for row in rows(run)] == [48, 96, 144, 192]
    assert {row["length"] for row in rows(run, "episodes")} == {8}


def test_milestones_have_a_retention():
    train(Match, total_steps=640, checkpoint={"every": 100, "keep": 2})
    kept = {each.stem for each in Path("run/checkpoints").glob("step-*")}
    assert kept == {"step-512", "step-640"}


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"\xfe"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, capsys):
    train(Match, "whole")
    train(Match, **{"checkpoint.seconds": 1e-9})
    latest = Path("run/checkpoints/latest.safetensors")
    latest.write_bytes(damage(latest.read_bytes()))
    outrider.resume("run", quiet=True)
    assert "Using previous.safetensors instead" in capsys.readouterr().err
    assert_same_run("whole", "run")


def test_with_no_whole_checkpoint_nothing_starts_afresh():
    before = untimed(train(Match))
    for file in Path("run/checkpoints").iterdir():
        file.write_bytes(b"")
    with pytest.raises(UsageError, match="No whole checkpoint"):
        train(Match, resume="auto")
    assert untimed("run") == before


FIXTURE = TESTS / "compat" / "fixtures" / "format-1"


@settings(max_examples=300)
@given(st.data())
def test_a_mutated_checkpoint_gives_a_clear_error_or_the_same_state(data):
    original = FIXTURE / "checkpoints" / "latest.safetensors"
    content = bytearray(original.read_bytes())
    start = data.draw(st.integers(0, 16) | st.integers(0, len(content)))
    content[start : start + data.draw(st.sampled_from([0, 1, 1, 1, 4, 10**9]))] = data.draw(
        st.binary(min_size=1, max_size=1) | st.sampled_from([b"", b"2", b"9", b" ", b'"'])
    )
    Path("mutant").write_bytes(content)
    try:
        state = encoding.read(Path("mutant"))
    except UsageError as error:
        assert "mutant" in str(error)
    else:
        assert_identical(state, encoding.read(original))


@pytest.mark.parametrize("part", ["config.toml", "summary.json", "checkpoints/latest.safetensors"])
def test_a_newer_format_is_refused(part):
    shutil.copytree(FIXTURE, "run")
    file = Path("run", part)
    if file.suffix == ".safetensors":
        with safe_open(file, "numpy") as opened:
            metadata = opened.metadata()
        save_file(load_file(file), file, {**metadata, "format": "99"})
    else:
        file.write_text(re.sub(r"(format\W+)\d+", r"\g<1>99", file.read_text(), count=1))
    with pytest.raises(UsageError, match="format 99, from a newer Outrider"):
        outrider.resume("run", total_steps=96)


def test_someone_elses_code_runs_only_with_trust(monkeypatch, tmp_path):
    Path("theirs.py").write_text(TOYS.read_text() + "\nopen('ran', 'w').close()\n")
    train("theirs.py:Match")
    assert outrider.evaluate("run", 1)["episodes"] == 1  # they named it themselves

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    for name in [name for name in sys.modules if name.startswith("theirs")]:
        del sys.modules[name]
    Path("ran").unlink()
    outrider.load("run")
    for opening in (outrider.evaluate, outrider.resume, outrider.make_env):
        with pytest.raises(UsageError, match="--trust-code"):
            opening("run")
    with pytest.raises(UsageError, match="--trust-code"):
        outrider.train(config="run/config.toml")
    assert not Path("ran").exists()
    outrider.evaluate("run", 1, trust_code=True)
    assert Path("ran").exists()


@pytest.mark.parametrize("key", ["encoder", "bonus", "extra_loss"])
def test_a_class_in_a_config_needs_trust_too(key):
    Path("theirs.py").write_text("open('ran', 'w').close()")
    Path("theirs.toml").write_text(f'{key} = "theirs.py:Anything"')
    with pytest.raises(UsageError, match="--trust-code"):
        train(Match, config="theirs.toml")
    assert not Path("ran").exists()


def test_a_run_is_locked_before_its_checkpoint_is_read(monkeypatch):
    train(Match)
    monkeypatch.setattr(encoding, "read", lambda _: pytest.fail("it may be about to change"))
    with locked(Path("run"), ""), pytest.raises(UsageError, match="another process"):
        outrider.resume("run")


def test_resume_auto_accepts_a_files_minibatch_that_had_to_shrink():
    Path("mine.toml").write_text("minibatch_size = 128")  # the preset's own
    for _ in range(2):
        assert train(Match, config="mine.toml", resume="auto").summary["steps"] == 192
