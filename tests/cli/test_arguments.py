"""Arguments in another order, twice, or of the wrong kind."""

import zipfile
from pathlib import Path

import pytest
from helpers import SMALL, train

import outrider
from outrider import Config, UsageError
from outrider.cli.parser import parse


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("--wandb CartPole-v1", "true"),
        ("--wandb False CartPole-v1", "False"),
        ("--eval.video --speed.kernels auto --wandb CartPole-v1 --seed 1", "true"),
        ("CartPole-v1 --wandb no", "no"),
    ],
)
def test_a_switch_leaves_the_environment_alone(line, value):
    settings = parse(["train", *line.split()])[2]
    assert (settings["env.id"], settings["wandb.enabled"]) == ("CartPole-v1", value)


def test_a_switch_leaves_the_run_alone():
    assert parse(["resume", "--eval.greedy", "runs/a"])[1]["run"] == "runs/a"


def test_a_second_env_kwargs_is_laid_over_the_first():
    twice = ["--env-kwargs", '{"a": 1, "b": 2}', "--env_kwargs", '{"b": 3, "c": null}']
    merged = {"a": 1, "b": 3, "c": None}
    assert parse(["train", "X", *twice])[2]["env.kwargs"] == merged
    assert parse(["eval", "run", *twice])[1]["env_kwargs"] == merged
    with pytest.raises(UsageError, match="kwargs cannot be"):
        parse(["check", "X", *twice, "--env-kwargs", "[1]"])


def test_the_environment_may_be_its_whole_section():
    section = {"id": "CartPole-v1", "max_episode_steps": 3}
    run = outrider.train(env=section, total_steps=64, quiet=True, **SMALL)
    assert run.summary["length_mean"] == 3
    assert outrider.evaluate(run, 1, env=section | {"max_episode_steps": 2})["length_mean"] == 2


def test_an_argument_of_the_wrong_kind_is_named():
    agent = outrider.load(train("CartPole-v1", total_steps=64))
    for call, message in [
        (lambda: outrider.evaluate(agent, checkpoint="best"), "its own weights"),
        (lambda: outrider.resume(agent), "got an agent"),
        (lambda: outrider.load(None), "should be a path"),
        (lambda: outrider.make_env(["run"]), "should be a path"),
        (lambda: outrider.evaluate("run", video=True), "should be a path"),
        (lambda: train("CartPole-v1", 3), "should be a path"),
        (lambda: train("CartPole-v1", "new", callback=[print, 3]), "a function of the metrics"),
        (lambda: train("CartPole-v1", resume=True), '"auto"'),
        (lambda: train(Config()), "config="),
        (lambda: train("run/config.toml"), "Use --config"),
        (lambda: train(Path("mine.py")), "mine.py:MyEnv"),
        (lambda: train(["CartPole-v1"]), "env.id cannot be"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    assert [each.name for each in Path().iterdir()] == ["run"]


def test_another_trainers_file_is_called_what_it_is(command):
    run = train("CartPole-v1", total_steps=64)
    for name, kind in {"model.zip": "Stable-Baselines3", "model.pt": "PyTorch"}.items():
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("data", "{}")
        for line in ("eval", "resume", "report", "eval run --checkpoint", "train X --init-from"):
            status, _, error = command(*line.split(), name)
            assert (status, kind in error) == (2, True), error
    (run.dir / "checkpoints" / "latest.safetensors").rename("renamed.pt")
    assert outrider.evaluate("renamed.pt", 1)["episodes"] == 1


def test_an_output_whose_name_promises_another_format_is_refused(command):
    train("CartPole-v1", total_steps=64)
    for line, remedy in {
        "export run --out x.pt": "Name the file x.onnx or x.c.",
        "export run --out x.TFLITE": "Name the file x.onnx or x.c.",
        "report run --out x.pdf": "Name the file x.html or x.htm.",
        "collect run --episodes 1 --out x.hdf5": "Name it x.",
        "publish run --to x.zip": "Name it x.",
    }.items():
        status, _, error = command(*line.split())
        assert (status, error.endswith(f"{remedy}\n")) == (2, True), error
    assert [each.name for each in Path().iterdir()] == ["run"]
