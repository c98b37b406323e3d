"""The manual's commands and code blocks run."""

import json
import shutil
from pathlib import Path

import pytest
from compat import manual
from helpers import summary
from injecting import ROOT

TUTORIAL = ROOT / "docs" / "tutorial.md"
WITH_CODE = [e for e in manual.pages(ROOT) if e != TUTORIAL and [*manual.steps_of(e)]]


@pytest.mark.parametrize("sweep", ["cut", "whole"])
def test_the_tutorial_goes_as_it_says(sweep, capsys):
    both = zip(manual.steps_of(TUTORIAL, cut=False), manual.steps_of(TUTORIAL), strict=True)
    for (name, whole), (_, cut) in both:
        cut() if sweep == "cut" and "outrider sweep" in name else whole()
    written = Path("vault.py").read_text().partition("\n")[2]
    assert written in (ROOT / "examples/vault.py").read_text()
    assert summary("runs/small")["success_rate"] >= 0.95
    assert "No reward was ever seen" in Path("runs/large/report.html").read_text()
    assert summary("runs/curious")["steps"] >= 100_000
    assert "Reward:" in capsys.readouterr().out
    best, _ = json.loads(Path("runs/bonus/sweep.json").read_text())["trials"]
    if sweep == "whole":
        assert (best["point"], max(best["scores"]) >= 0.9) == ({"bonus.name": "auto"}, True)


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.stem)
def test_a_page_runs_on_small_budgets(page):
    """Each step asserts that its command succeeds."""
    shutil.copytree(ROOT / "examples", "examples")
    for _, step in manual.steps_of(page):
        if callable(step):
            step()
