"""The logs across a resume, and what a killed process leaves."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import assert_same_run, rows, train
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from toys import Match

import outrider
from outrider.system.atomic import staged


def shown(reader):
    return [event.step for event in reader.Reload().Tensors("train/kl")]


def test_a_live_tensorboard_follows_a_resume_that_goes_back():
    train(Match, checkpoint_every=64, total_steps=256)
    live = EventAccumulator("run/tensorboard", {"tensors": 0})
    assert shown(live) == [64, 128, 192, 256]
    shutil.copy("run/checkpoints/step-64.safetensors", "run/checkpoints/latest.safetensors")
    outrider.resume("run", quiet=True, callback=lambda _: False)
    assert shown(live) == [64, 128]
    outrider.resume("run", quiet=True)
    assert shown(live) == shown(EventAccumulator("run/tensorboard", {"tensors": 0}))
    assert shown(live) == [64, 128, 192, 256]


DAMAGE = {
    "deleted": lambda lines: None,
    "emptied": lambda lines: [],
    "without its end": lambda lines: lines[:-1],
    "without its start": lambda lines: lines[1:],
    "cut in a row": lambda lines: [*lines[:-1], lines[-1][:-9]],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["metrics", "episodes"])
def test_a_log_that_has_lost_rows_is_named(name, damage, capsys):
    train(Match, callback=lambda row: row["step"] < 128)
    log = Path(f"run/{name}.jsonl")
    lines = DAMAGE[damage](log.read_bytes().splitlines(keepends=True))
    log.unlink() if lines is None else log.write_bytes(b"".join(lines))
    outrider.resume("run", quiet=True)
    (warning,) = capsys.readouterr().err.splitlines()
    assert f"{log} lacks rows" in warning
    assert rows("run", name)[-1]["step"] == 192


def test_a_last_row_without_its_newline_is_kept(capsys):
    train(Match, "whole")
    train(Match, callback=lambda _: False)
    outrider.resume("run", quiet=True, callback=lambda _: False)
    assert not capsys.readouterr().err
    for log in Path("run").glob("*.jsonl"):
        log.write_bytes(log.read_bytes().rstrip())
    outrider.resume("run", quiet=True)
    assert capsys.readouterr().err.count("last newline") == 2
    assert_same_run("whole", "run")


def die_while_writing(path):
    script = f"""
import os, pathlib
from outrider.system.atomic import staged
with staged(pathlib.Path({path!r})) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL


def test_a_resume_clears_what_the_dead_left_and_nothing_of_the_living():
    train(Match, callback=lambda _: False)
    die_while_writing("run/videos/step-64.mp4")
    Path("run/checkpoints/.step-128.safetensors.partial").write_text("half")
    Path("run/.partial-had_no_lock/report.html").mkdir(parents=True)
    with staged(Path("run/report.html")) as draft:
        draft.write_text("whole")
        outrider.resume("run", quiet=True)
    assert Path("run/report.html").read_text() == "whole"
    assert not [*Path("run").rglob("*partial*")]


def test_an_output_clears_its_dead_forerunners_and_nothing_of_the_users():
    die_while_writing("out/a.txt")
    Path("out/.partial-downloads").mkdir()
    with staged(Path("out/a.txt")) as first, staged(Path("out/b.txt")) as second:
        first.touch()
        second.touch()
    assert sorted(os.listdir("out")) == [".partial-downloads", "a.txt", "b.txt"]  # noqa: PTH208
