"""Reading a sweep file: ambiguities, limits and older formats."""

import subprocess
import sys
from pathlib import Path

import pytest

from outrider import UsageError
from outrider.tools.sweep import file
from outrider.tools.sweep.file import MAX_SEEDS, SweepFile


def read(text):
    Path("mine.toml").write_text(text)
    return SweepFile.read(Path("mine.toml"), {}, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 5", "ambiguous"),
        ("[sweep]\nseeds = '5'", "ambiguous"),
        ("seeds = [1]\n[sweep]\nseeds = [2]", "sets seeds twice"),
        ("num-envs = 4\nnum_envs = 8", "sets num_envs twice"),
        ("[grid]\nnetwork.hidden = [64, 64]", r"\[\[64, 64\]\]"),
        ("[grid]\ntotal_steps = [100.000, 200.000]", "ambiguous"),
        ("checkpoint.seconds = 00:10:00", "in quotes"),
        pytest.param(f"seeds = {[*range(MAX_SEEDS + 1)]}", "limit of 10,000", id="seeds"),
        pytest.param(
            f"seeds = {[*range(1000)]}\n[grid]\nepochs = {[*range(1, 102)]}", "101,000", id="runs"
        ),
    ],
)
def test_a_doubtful_or_oversized_sweep_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_the_ends_of_a_range_are_read_as_their_setting_reads_them():
    ends = "{low = '1m', high = '2m'}"
    ranges = read(f"seeds = [5]\n[search]\ntotal_steps = {ends}\nenv.timeout = {ends}").ranges
    assert [each.low for each in ranges.values()] == [10**6, 60]


def test_a_huge_grid_is_refused_without_being_built():
    keys = ("epochs", "num_envs", "num_steps", "total_steps", "eval_every", "seed")
    Path("mine.toml").write_text("[grid]\n" + "".join(f"{e} = {[*range(1, 101)]}\n" for e in keys))
    capped = [
        "sh",
        "-c",
        'ulimit -v 1000000 && ulimit -t 30 && exec "$0" -m outrider sweep mine.toml',
    ]
    done = subprocess.run([*capped, sys.executable], capture_output=True, text=True)
    assert (done.returncode, "1,000,000,000,000 runs" in done.stderr) == (2, True), done.stderr


def test_the_work_for_a_grid_grows_no_faster_than_the_grid(monkeypatch):
    calls, real = [], file.unmet_needs
    monkeypatch.setattr(file, "unmet_needs", lambda config: calls.append(1) or real(config))
    counts = []
    for size in (5, 50):
        axes = f"bonus = ['none', 'rnd']\nepochs = {[*range(1, size + 1)]}"
        sweep = read(
            f"bonus.weight = 0.5\n[grid]\n{axes}".replace("bonus.weight", "'bonus.weight'")
        )
        for point in sweep.grid():
            assert ("bonus.weight" in sweep.settings_at(point)) == (point["bonus.name"] == "rnd")
        counts.append(len(calls))
        calls.clear()
    assert counts[1] <= 10 * counts[0]
