"""The first stored run still opens."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import plan, rows

import outrider

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"


def test_a_run_of_format_1_loads_resumes_and_repeats():
    shutil.copytree(FIXTURE, "old")
    before, expected = rows("old"), json.loads((FIXTURE / "expected.json").read_text())
    value = outrider.load("old").value(expected["observation"])
    assert value == pytest.approx(expected["value"], rel=1e-4)
    run = outrider.resume("old", total_steps=96, quiet=True)
    assert rows(run)[:2] == before
    assert [row["step"] for row in rows(run)] == [32, 64, 96]
    assert run.summary["episodes_restarted_at"] == []
    again = outrider.train(config=FIXTURE / "config.toml", run_dir="again", quiet=True)
    assert again.summary["steps"] == 64


@pytest.mark.parametrize(
    ("line", "expected"), [("format = 1", (0.3, 0.05, 0)), ("", (0.15, 0.02, 4))]
)
def test_a_file_of_format_1_lies_over_the_preset_of_its_time(line, expected):
    """As a stored sweep's new trials do, so that they compare with its old ones."""
    Path("mine.toml").write_text(f'{line}\nenv = "MiniGrid-Empty-5x5-v0"')
    config = plan(None, "mine.toml").config
    assert (config.bonus.weight, config.ppo.ent_coef, config.bonus.changes) == expected


@pytest.mark.parametrize(
    ("line", "expected"), [("format = 1", (0.999, False, None)), ("", (0.99, True, 1000))]
)
def test_so_does_one_for_a_hard_atari_game(line, expected):
    Path("mine.toml").write_text(f'{line}\nenv = "ALE/Pitfall-v5"')
    config = plan(None, "mine.toml").config
    assert (config.reward.gamma, config.bonus.daring, config.env.patience) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (64, 7, (256,))),
        ({"format": 1}, (512, 0, (512,))),
        ({"num_envs": 2, "minibatch_size": 512}, (512, 7, (512,))),
        ({"memory": "gru", "network.sequence_length": 256}, (512, 7, (512,))),
    ],
)
def test_sizes_chosen_for_the_former_crafter_preset_still_fit(settings, expected):
    Path("mine.toml").write_text(f"format = {settings.pop('format', 2)}")
    config = plan("CrafterReward-v1", "mine.toml", **settings).config
    assert (config.rollout.num_steps, config.network.tile, config.network.hidden) == expected
