import gc
import os
from pathlib import Path

import pytest
import torch
from helpers import launch
from hypothesis import HealthCheck, settings

from outrider.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # `make gpu` runs the tests that need one
torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the tests have imported


def pytest_collection_modifyitems(items):
    slow = tuple(Path(__file__).with_name("slow.txt").read_text().splitlines())
    for item in items:
        if item.nodeid.startswith(slow):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in an empty folder, as a user who has named no code before."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def start():
    processes = []

    def started(*arguments, **options):
        processes.append(launch(*arguments, **options))
        return processes[-1]

    yield started
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def command(capsys):
    def run(*arguments):
        return main([*map(str, arguments)]), *capsys.readouterr()

    return run
