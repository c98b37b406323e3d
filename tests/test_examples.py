"""The examples run, and a user's own classes plug in."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TESTS, assert_same_run, rows, saved, summary, train, trainer_for
from toys import Match

import outrider

EXAMPLES = TESTS.parent / "examples"


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("custom_env", lambda log: log[-1]["episode/success_rate"] >= 0.95),
        ("batched_task", lambda log: log[-1]["eval/success_rate"] >= 0.9),
        ("custom_encoder", lambda log: log[-1]["eval/return_mean"] > 100),
        ("custom_bonus", lambda log: log[-1]["bonus/bins_visited"] > 5),
        ("custom_loss", lambda log: log[-1]["train/extra_loss"] > 0),
        (
            "curriculum",
            lambda log: (log[0]["custom/pins"], log[-1]["eval/return_mean"] > 0.8) == (2, True),
        ),
        ("privileged_critic", lambda log: log[-1]["episode/return_mean"] > -15),
    ],
)
def test_example(name, holds):
    file = EXAMPLES / f"{name}.py"
    assert len(file.read_text().splitlines()) < 60
    runpy.run_path(str(file), run_name="__main__")
    (run,) = Path("runs").iterdir()
    assert summary(run)["status"] == "finished"
    assert holds(rows(run))


def test_the_gymnax_example_learns_and_has_the_right_ends():
    pytest.importorskip("gymnax")  # it pins another Gymnasium, so no extra installs it
    make = runpy.run_path(str(EXAMPLES / "gymnax_task.py"), run_name="__main__")["make"]
    (run,) = Path("runs").iterdir()
    assert rows(run)[-1]["eval/return_mean"] > 400
    for name, falls in {"CartPole-v1": True, "Pendulum-v1": False}.items():
        with trainer_for(partial(make, name=name), num_steps=200) as trainer:
            rollout = trainer.collector.collect()
        assert set(rollout.terminated[rollout.ended]) == {falls}
        assert rollout.has_next.all()


def test_the_example_that_compares_surrogates():
    runpy.run_path(str(EXAMPLES / "new_surrogate.py"), run_name="__main__")
    runs = sorted(Path("runs/surrogates").glob("*-[012]"))
    assert [summary(run)["return_mean"] > 30 for run in runs] == [True] * 6
    assert "penalised(weight=3)" in Path("runs/surrogates/report.html").read_text()


def test_classes_by_reference_are_trained_saved_and_resumed():
    classes = {
        "encoder": f"{EXAMPLES}/custom_encoder.py:Residual",
        "bonus": f"{EXAMPLES}/custom_bonus.py:BinCounts",
        "extra_loss": f"{EXAMPLES}/custom_loss.py:PredictReturn",
    }
    train("MountainCar-v0", "whole", **classes)
    train("MountainCar-v0", "parts", callback=lambda _: False, **classes)
    before = saved("parts")["trainer"]["add_ons"]["extra_loss.head.weight"]
    outrider.resume("parts", quiet=True)
    assert_same_run("whole", "parts")
    assert not before.equal(saved("parts")["trainer"]["add_ons"]["extra_loss.head.weight"])
    assert outrider.load("parts").predict(np.zeros(2))[0] in range(3)


class Unbatched(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, observations):
        return observations.flatten()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": Unbatched}, r"must return a \[batch, features\]"),
        ({"bonus": lambda *_: 3}, "subclass of outrider.Bonus"),
        ({"extra_loss": "l2"}, "module:Class"),
        ({"encoder": "toys:Encoder"}, "has no 'Encoder'"),
    ],
)
def test_a_class_that_does_not_fit_is_named(settings, message):
    with pytest.raises(outrider.UsageError, match=message):
        train(Match, **settings)
    assert not Path("run").exists()
