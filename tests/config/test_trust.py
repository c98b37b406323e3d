"""Which code comes to be trusted, and how far."""

import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import SMALL, train

import outrider
from outrider import Config, UsageError
from outrider.experiment import request

SOURCE = "from toys import Match as Env\nopen('ran', 'w').close()\n"
SHORT = {**SMALL, "total_steps": 64, "quiet": True}


def as_a_new_process():
    request._given_to_run.clear()
    for name in [name for name in sys.modules if name.startswith("simulator")]:
        del sys.modules[name]
    Path("ran").unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def simulator(own_folders, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("simulator.py").write_text(SOURCE)
    as_a_new_process()


@pytest.fixture
def theirs(monkeypatch, tmp_path):
    """The sections of a run that another user trained."""
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "stranger"))
        train("simulator.py:Env", "theirs", total_steps=64)
    as_a_new_process()
    sections = tomllib.loads(Path("theirs/config.toml").read_text())
    return {name: each for name, each in sections.items() if name != "format"}


def assert_untrusted(run="theirs"):
    as_a_new_process()
    with pytest.raises(UsageError, match="--trust-code"):
        outrider.make_env(run)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "passing",
    [
        lambda sections: {"config": Config.model_validate(sections)},
        lambda sections: {"config": Config(env={"id": "simulator.py:Env"})},
        lambda sections: {"env": Config(**sections).env},
        lambda sections: {"env": {"id": sections["env"]["id"]}},
    ],
)
def test_code_in_a_config_or_section_is_trusted_only_in_the_run_that_it_made(theirs, passing):
    outrider.train(run_dir="mine", **SHORT, **passing(theirs))
    assert_untrusted()
    assert outrider.resume("mine", total_steps=128, quiet=True).summary["steps"] == 128
    outrider.train(config="mine/config.toml", run_dir="again", **SHORT)
    outrider.make_env("again/checkpoints/latest.safetensors").close()
    assert_untrusted()


def test_a_whole_file_as_keywords_is_sent_to_config(theirs):
    with pytest.raises(UsageError, match="Pass the file itself"):
        outrider.train(**tomllib.loads(Path("theirs/config.toml").read_text()))
    assert_untrusted()


def test_trust_code_lasts_for_one_command_which_the_message_spells_out(theirs, command):
    for line in ["eval theirs --episodes 1", "resume theirs --total-steps 128"]:
        status, _, error = command(*line.split())
        assert (status, error.splitlines()[-1]) == (2, f"  outrider {line} --trust-code")
        assert command(*line.split(), "--trust-code")[0] == 0
        assert_untrusted()
    outrider.train(config="theirs/config.toml", run_dir="copy", trust_code=True, **SHORT)
    assert_untrusted("copy")


def test_the_next_commands_carry_the_flag_if_they_need_it(theirs, command):
    out = command("resume", "theirs", "--total-steps", 128, "--trust-code")[1]
    assert "outrider eval theirs --trust-code" in out
    train("simulator.py:Env", total_steps=64)
    assert "--trust-code" not in command("resume", "run", "--total-steps", 128)[1]


def test_a_sweep_of_ones_own_code_gives_the_command_before_anything_runs(command):
    Path("my sweep.toml").write_text("[grid]\nenv = ['CartPole-v1', 'simulator.py:Env']")
    status, _, error = command("sweep", "my sweep.toml", "--jobs", 1)
    line = ["outrider", "sweep", "my sweep.toml", "--jobs", "1", "--trust-code"]
    assert (status, shlex.split(error.splitlines()[-1])) == (2, line)
    assert not Path("runs").exists()


def test_code_that_never_ran_is_not_remembered(theirs, command):
    assert command("train", "simulator.py:Env", "--num-envs", 0)[0] == 2
    assert command("eval", "absent", "--env", "simulator.py:Env")[0] == 2
    Path("simulator.py").rename("aside")
    assert "there is no file" in command("train", "simulator.py:Env")[2]
    Path("aside").rename("simulator.py")
    assert_untrusted()


def test_a_module_of_the_same_name_in_another_folder_is_other_code(monkeypatch, tmp_path):
    train("simulator:Env", total_steps=64)
    as_a_new_process()
    outrider.make_env("run").close()
    Path("download").mkdir()
    Path("download/simulator.py").write_text(SOURCE)
    monkeypatch.chdir("download")
    sys.path.remove(str(tmp_path))
    assert_untrusted("../run")
