"""The command, as a user types it."""

import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from helpers import SMALL, TOYS, events, flags, launch, rows, summary

import outrider
from outrider import cli

TRAIN = ["train", f"{TOYS}:Match", *flags(SMALL), "--total-steps", "192"]


def test_train_writes_a_whole_run_and_says_what_to_type_next(command):
    run = Path("[bold]my run é")
    options = ["--run-dir", run, "--eval_every=64", "--checkpoint-every", 128, "--bonus", "RND"]
    status, out, _ = command(*TRAIN, *options)
    assert status == 0
    assert "from the preset default" in out
    assert out.endswith(f"eval '{run}'\n  outrider resume '{run}' --total-steps 384\n")
    assert "\x1b" not in out
    assert (run / "console.log").read_text() == out
    names = {each.stem for each in (run / "checkpoints").iterdir()}
    assert names == {"latest", "previous", "best", "step-128"}
    facts = summary(run)
    assert (facts["format"], facts["status"], facts["steps"]) == (1, "finished", 192)
    assert {"seconds", "return_std", "success_rate", "versions", "device", "git_commit"} <= {*facts}
    assert facts["return_mean"] == pytest.approx(
        sum(e["return"] for e in rows(run, "episodes")) / 24
    )
    logged = "loss policy_loss value_loss entropy kl clip_fraction grad_norm explained_variance"
    expected = {f"train/{name}" for name in f"{logged} learning_rate ent_coef clip epochs".split()}
    expected |= {
        f"time/{name}" for name in ("elapsed", "sps", "simulator", "acting", "bonus", "update")
    }
    assert expected | {"episode/finished", "eval/return_mean"} <= rows(run)[0].keys()
    assert (192, "train/kl", pytest.approx(rows(run)[-1]["train/kl"])) in events(run)

    status, out, _ = command("eval", run, "--episodes", 7, "--checkpoint", "best", "--json")
    assert json.loads(out).keys() == {"episodes", "return_mean", "return_std", "length_mean"}
    assert (json.loads(out)["episodes"], json.loads(out)["length_mean"]) == (7, 8)
    assert command("resume", run, "--total-steps", 256)[0] == 0
    assert summary(run)["steps"] == 256


def test_the_default_folder_names_the_run(command):
    command(*TRAIN, "--seed", 4)
    (run,) = Path("runs").iterdir()
    assert re.fullmatch(r"toys.py-Match-ppo-\d{8}-\d{6}-seed4", run.name)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train", "no environment was given"),
        ("train CartPol-v1", "Did you mean CartPole-v1?"),
        ("train CartPole-v1 --lerning-rate 1", "Did you mean learning-rate?"),
        ("train CartPole-v1 --rundir x", "Did you mean --run-dir?"),
        ("train CartPole-v1 --preset clasic", "Did you mean classic?"),
        ("train CartPole-v1 --seed", "--seed needs a value"),
        ("train CartPole-v1 --num-envs 0", "rollout.num_envs cannot be '0'"),
        ("train CartPole-v1 --env-kwargs {size:3}", "JSON object"),
        ("train CartPole-v1 --config absent.toml", "cannot read absent.toml"),
        ("train CartPole-v1 --resume auto", "needs --run-dir"),
        ("train CartPole-v1 --run-dir /dev/null/run", "cannot write"),
        ("eval absent", "there is no run at absent"),
        ("eval . --episodes many", "expected a number"),
        ("resume .", "has no checkpoint"),
        ("presets atary", "Did you mean atari?"),
        ("check CartPole-v1 --epochs 3", "no effect"),
    ],
)
def test_a_mistake_gets_status_2_and_a_line(command, line, message):
    status, _, error = command(*line.split())
    assert status == 2
    assert message in error
    assert len(error.splitlines()) == 1


def test_a_printed_preset_can_be_trained_from(command):
    assert "atari-rnd" in command("presets")[1]
    Path("mine.toml").write_text(command("presets", "vpg")[1])
    assert command(*TRAIN, "--config", "mine.toml", "--run-dir", "run")[0] == 0
    assert rows("run")[0]["train/value_epochs"] == 80


def test_check_prints_its_findings(command):
    status, out, _ = command("check", f"{TOYS}:Faulty", "--env-kwargs", '{"fault": "reward"}')
    assert (status, out.split()[0]) == (2, "problem")
    assert command("check", f"{TOYS}:Match")[0] == 0


@pytest.mark.parametrize("line", ["--help", "train --help", "train CartPole-v1 --sed 1", "presets"])
def test_help_and_typos_answer_without_torch(line):
    command = [sys.executable, "-X", "importtime", "-m", "outrider", *line.split()]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "outrider.cli" in imports
    assert not re.search(r"\| +(torch|envpool|numba)\n", imports)


def test_the_command_leaves_no_handler_that_would_raise_while_python_exits(command):
    before = signal.getsignal(signal.SIGTERM)
    command("presets")
    assert signal.getsignal(signal.SIGTERM) is before


def test_an_exception_in_the_users_environment_shows_its_traceback():
    faulty = [f"{TOYS}:Faulty", "--env-kwargs", '{"fault": "raise"}', "--run-dir", "run"]
    process = launch("train", *faulty, *flags(SMALL))
    error = process.communicate()[1]
    assert process.returncode == 1
    assert 'toys.py", line' in error and "my own bug" in error
    assert summary("run")["status"] == "failed"


def test_a_terminal_gets_a_live_bar():
    ours, theirs = pty.openpty()
    process = launch(*TRAIN, stdout=theirs, env={"TERM": "xterm", "COLUMNS": "120"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert process.wait() == 0
    assert re.search(r"Training .*━.*100%.*step 192.*/s.*left.*return", shown.decode())


def test_letters_that_the_output_cannot_encode_are_escaped(monkeypatch):
    def printed_by(call):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
        call()
        sys.stdout.flush()
        return sys.stdout.buffer.getvalue().decode("cp1252")

    run = partial(outrider.train, "CartPole-v1", run_dir="größe-走", total_steps=1, eval_every=0)
    assert r"größe-\u8d70" in printed_by(run)
    monkeypatch.setattr(cli, "gc", mock.Mock())  # this process is not its own
    monkeypatch.setattr(sys, "argv", ["outrider", "eval", "größe-走", "--video", "走.gif"])
    monkeypatch.setattr(cli, "_evaluate", lambda video, **__: print(video))
    assert printed_by(cli.script) == "\\u8d70.gif\n"


def test_help_shows_the_common_settings_first(capsys):
    with pytest.raises(SystemExit):
        cli.main(["train", "--help"])
    common, _, rest = capsys.readouterr().out.partition("more settings")
    assert [e in common for e in ("--total-steps", "--learning-rate", "--ppo.clip")] == [1, 1, 0]
    assert "--ppo.clip" in rest
