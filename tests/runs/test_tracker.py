"""Weights & Biases, with the real client offline."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import assert_same_run, plan, train
from toys import Match, Sprite

import outrider
from outrider.runs.console import Console
from outrider.runs.directory import RunDirectory
from outrider.runs.tracker import Tracker


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}
    settings |= {f"{name}_DIR": str(tmp_path / "wandb") for name in ("CACHE", "CONFIG", "DATA")}
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    import wandb

    yield wandb
    wandb.teardown()


def records_of(file):
    """An offline log has records of a 7-byte header and a message, cut at 32 KiB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, message = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        message, at = message + data[at + 7 : at + 7 + length], at + 7 + length
        at += left if (left := -at % 32768) < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(message)
            message = b""


def test_wandb_gets_config_metrics_and_videos_in_one_run_across_a_resume(wandb):
    names = {"project": "p", "entity": "e", "group": "g", "job_type": "j", "name": "n"}
    settings = {"wandb": {"enabled": True, **names}, "eval_every": 128, "eval.video": True}
    train(Sprite, callback=lambda _: False, epochs=1, **settings)
    outrider.resume("run", quiet=True)
    records = [
        e for file in sorted(Path("run/wandb").glob("offline-*/*.wandb")) for e in records_of(file)
    ]
    first, second = [each.run for each in records if each.HasField("run")]
    assert first.run_id == second.run_id
    assert [first.project, first.entity, first.run_group, first.job_type, first.display_name] == [
        *"pegjn"
    ]
    assert "rollout" in {each.key for each in first.config.update}
    history = [
        {item.key or item.nested_key[0]: item.value_json for item in each.history.item}
        for each in records
        if each.HasField("history")
    ]
    assert sorted(int(row["_step"]) for row in history) == [64, 128, 192]
    assert all("train/loss" in row for row in history)
    assert len([*Path("run/wandb").glob("offline-*/files/media/videos/**/*.mp4")]) == 2


@pytest.mark.parametrize("switch", [None, "save_code", "share_strings"])
def test_wandb_gets_the_users_strings_only_if_asked(switch, wandb, monkeypatch, tmp_path):
    (home := tmp_path / "canary-folder").mkdir()
    monkeypatch.chdir(home)
    Path("main.py").write_text("print('my script')")
    Path("sim.py").write_text("import toys\ndef make(key, size): return toys.Match()")
    for line in ("init -q", "remote add origin https://canary-remote.invalid/x.git"):
        subprocess.run(["git", *line.split()], check=True)
    monkeypatch.setattr(sys, "argv", ["main.py", "canary-argument"])
    monkeypatch.setattr(socket, "gethostname", lambda: "canary-host")
    monkeypatch.setenv("WANDB_PROGRAM", str(home / "main.py"))
    monkeypatch.setenv("WANDB_USERNAME", "canary-user")
    settings = {"enabled": True} | ({switch: True} if switch else {})
    kwargs = {"key": "canary-key", "size": 8}
    train("sim.py:make", "canary-run", env_kwargs=kwargs, wandb=settings, total_steps=64)
    (folder,) = Path("canary-run/wandb").glob("offline-*")
    files = [each for each in (folder / "files").rglob("*") if each.is_file()]
    records = [each.SerializeToString() for each in records_of(*folder.glob("*.wandb"))]
    sent = b" ".join([*records, *(each.read_bytes() for each in files)])
    planted = ("key", "folder", "run", "host", "user", "argument", "remote")
    found = {each for each in planted if f"canary-{each}".encode() in sent}
    assert (b'"size":8' in sent.replace(b" ", b""), b"my script" in sent) == (
        True,
        switch == "save_code",
    )
    if switch == "share_strings":
        assert found >= {"key", "folder", "run", "host", "argument", "remote"}
    else:
        assert (found, b"pytest" in sent, sys.prefix.encode() in sent) == (set(), False, False)


@pytest.mark.parametrize("part", ["init", "log"])
def test_a_trackers_failure_never_stops_training(part, wandb, monkeypatch, capsys):
    monkeypatch.setattr(wandb if part == "init" else wandb.Run, part, lambda *_, **__: 1 / 0)
    train(Match, "plain")
    train(Match, "tracked", wandb=True)
    assert capsys.readouterr().err.count("W&B failed") == 1
    assert_same_run("plain", "tracked")


def test_steps_that_a_resume_repeats_are_kept_and_charted_by_step(wandb):
    """Online, a resumed client starts past the last step that it had, as this one is."""
    with Tracker(plan(Match, wandb=True).config, RunDirectory(Path()), Console()) as tracker:
        for step in (64, 128, 192, 128, 192, 256):
            tracker.log({"step": step, "train/loss": 1.0})
    records = [*records_of(*Path("wandb").glob("offline-*/*.wandb"))]
    items = [item for each in records for item in each.history.item]
    steps = [int(e.value_json) for e in items if (e.key or e.nested_key[0]) == "step"]
    assert steps == [64, 128, 192, 128, 192, 256]
    assert ("*", "step") in [(each.metric.glob_name, each.metric.step_metric) for each in records]
