"""The manual stays true to the code."""

import json
import re
import runpy
import shlex
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from helpers import summary
from injecting import ROOT

from outrider.cli import main
from outrider.cli.parser import parse
from outrider.experiment.request import Request

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_settings_page_is_up_to_date():
    page = runpy.run_path(f"{ROOT}/docs/generate_settings.py")["page"]()
    assert page == (ROOT / "docs" / "settings.md").read_text(), "run: make docs"


@pytest.fixture
def benchmark(monkeypatch):
    """Return a function that loads a script of benchmarks/, without running it."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return lambda name: SimpleNamespace(**runpy.run_path(f"{ROOT}/benchmarks/{name}.py"))


def test_the_measured_tables_are_up_to_date(benchmark):
    filled = benchmark("tables").filled
    assert [page.name for page in PAGES if filled(page.read_text()) != page.read_text()] == []


def test_the_results_page_is_up_to_date(benchmark):
    page = benchmark("document").page()
    assert page == (ROOT / "docs" / "results.md").read_text(), "run: make docs"


def test_every_result_names_its_command_and_commit():
    files = [json.loads(file.read_text()) for file in ROOT.glob("benchmarks/results/*")]
    results = [result for file in files for result in file.values()]
    assert len(results) > 100
    for result in [*results, json.loads((ROOT / "benchmarks/backends.json").read_text())]:
        assert result["command"].startswith(("outrider ", "make ", "python "))
        commits = result.get("commit") or result["recorded_in"]
        assert re.fullmatch(r"([0-9a-f]{7,} ?)+", commits), f"{result['command']}: {commits}"


def test_each_rows_command_is_understood_and_is_the_one_that_was_run(benchmark):
    rows, results = benchmark("rows").ROWS, benchmark("records").load("learning")
    for row in rows.values():
        for command in row.command.split(" && "):
            Request.of(parse(shlex.split(command)[1:])[2])
    assert [name for name in results if results[name]["command"] != rows[name].command] == []


def test_a_row_is_recorded_with_the_commits_that_trained_it(benchmark, monkeypatch, tmp_path):
    learning, folder = benchmark("learning"), tmp_path / "tiny"
    row = benchmark("rows").Row("control", "CartPole-v1", 1024, metric="return_mean", seeds=2)
    monkeypatch.setitem(learning.ROWS, "tiny", row)
    monkeypatch.setattr(learning.records, "RESULTS", tmp_path)

    with monkeypatch.context() as interrupted:
        interrupted.setattr(learning.records, "save", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            learning.record("tiny", folder, "aaaaaaa")
    learning.record("tiny", folder, "bbbbbbb")
    assert learning.records.load("learning")["tiny"]["commit"] == "aaaaaaa bbbbbbb"

    learning.record("tiny", folder, "ccccccc")  # a recorded row trains from the start
    result = learning.records.load("learning")["tiny"]
    assert result["commit"] == "ccccccc"
    assert (tmp_path / "learning.json").exists()
    assert main([*shlex.split(result["command"])[1:], "--seed", "1", "--run-dir", "again"]) == 0
    assert result["scores"][1] == round(summary("again")["return_mean"], 2) != result["scores"][0]


def test_each_of_the_reports_diagnoses_is_explained():
    source = (ROOT / "src/outrider/tools/report/diagnoses.py").read_text()
    titles = re.findall(r'Diagnosis\(\s*"([^"]+)"', source)
    page = (ROOT / "docs/troubleshooting.md").read_text()
    assert len(titles) > 5
    assert [title for title in titles if f"| {title} |" not in page] == []


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_every_command_is_understood():
    lines = [
        e for page in PAGES for e in re.findall(r"^outrider ([^>#\n]*)", page.read_text(), re.M)
    ]
    assert len(lines) > 20
    for line in lines:
        Request.of(parse(shlex.split(line))[2])
