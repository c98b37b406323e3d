"""What each release stored still opens and resumes."""

import pytest

from compat import cases, stored
from compat.releases import FIXTURES, releases

TOLERANCE = 1e-3  # another processor rounds differently; `make compat` compares more closely
RUNS = [(version, name) for version in releases() for name in cases.frozen(version)]


@pytest.fixture(params=releases())
def folder(request):
    return FIXTURES / request.param


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_a_stored_run_acts_as_it_did_and_resumes(version, name):
    run = stored.StoredRun(FIXTURES / version / "runs" / name, version, TOLERANCE)
    run.loads()
    run.makes_its_environment()
    run.evaluates()
    run.resumes()


@pytest.mark.parametrize("name", ["vpg-gsde", "own-module", "guessed-image"])
def test_a_stored_config_trains(folder, name):
    stored.StoredRun(folder / "runs" / name, folder.name).repeats()


def test_a_stored_dataset_opens_and_is_collected_again(folder):
    stored.StoredRun(folder / "runs" / "vpg-gsde", folder.name, TOLERANCE).collects()


@pytest.mark.parametrize("name", cases.SWEEPS)
def test_a_stored_sweep_grows_and_is_reported(folder, name):
    stored.sweep_grows(folder / "sweeps" / name)
