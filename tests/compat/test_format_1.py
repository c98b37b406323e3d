"""The first stored run still opens."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import rows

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
