"""The manual stays true to the code."""

import re
import runpy
import shlex

from injecting import ROOT

from outrider.cli.parser import parse
from outrider.experiment.request import Request

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_settings_page_is_up_to_date():
    page = runpy.run_path(f"{ROOT}/docs/generate_settings.py")["page"]()
    assert page == (ROOT / "docs" / "settings.md").read_text(), "run: make docs"


def test_the_measured_tables_are_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    filled = runpy.run_path(f"{ROOT}/benchmarks/tables.py")["filled"]
    assert [page.name for page in PAGES if filled(page.read_text()) != page.read_text()] == []


def test_no_recorded_config_has_an_absolute_path():
    configs = [*ROOT.glob("benchmarks/results/*.toml")]
    assert len(configs) > 20
    assert [each.name for each in configs if '"/' in each.read_text()] == []


def test_each_of_the_reports_diagnoses_is_explained():
    source = (ROOT / "src/outrider/reports/diagnoses.py").read_text()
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
