"""What each release stored still opens, resumes and repeats."""

import pytest

import outrider
from compat import cases, stored
from compat.releases import FIXTURES, releases

TOLERANCE = 1e-3  # another processor rounds differently; `make compat` compares exactly
CHECKS = ("loads", "makes_its_environment", "evaluates", "resumes", "repeats")


@pytest.fixture(params=releases())
def folder(request):
    return FIXTURES / request.param


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", cases.FROZEN)
def test_a_stored_run(folder, name, check):
    if name in cases.NAMING_CODE:  # having named the code once is what makes it trusted
        settings = cases.cases(".")[name] | {"total_steps": 1}
        outrider.train(run_dir="earlier", quiet=True, **settings)
    getattr(stored.StoredRun(folder / "runs" / name, TOLERANCE), check)()


def test_a_stored_dataset_opens_and_is_collected_again(folder):
    stored.StoredRun(folder / "runs" / "vpg-gsde", TOLERANCE).collects()


@pytest.mark.parametrize("name", cases.SWEEPS)
def test_a_stored_sweep_grows_and_is_reported(folder, name):
    stored.sweep_grows(folder / "sweeps" / name)
