"""Outputs that cannot be written end in a message, and leave nothing."""

import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import train

NOBODY = 65534


@contextmanager
def files_up_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(folder):
    """Root may write anywhere, so it acts as another user."""
    user, modes = os.geteuid(), {e: e.stat().st_mode for e in (folder, *folder.rglob("*"))}
    for path in modes:
        path.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        for path, mode in modes.items():
            path.chmod(mode)


@pytest.mark.parametrize("size", [100, 50_000, 300_000])
def test_a_dataset_that_outgrows_its_disk(size, command):
    train("CartPole-v1", total_steps=64)
    with files_up_to(size):
        status, _, error = command("collect", "run", "--episodes", 100, "--out", "out/data-v0")
    assert (status, "Make room" in error, "Traceback" in error) == (2, True, False)
    assert not [*Path("out").iterdir()]


def test_every_output_into_a_read_only_folder(command, tmp_path):
    train("CartPole-v1", callback=lambda _: False)
    Path("sweep.toml").write_text("env = 'CartPole-v1'")
    Path("shut").mkdir()
    tmp_path.chmod(0o755)
    for line in (
        "collect run --out shut/data-v0",
        "eval run --video shut/film.mp4",
        "report run --out shut/deeper/page.html",
        "sweep sweep.toml --out shut/sweep",
        "train CartPole-v1 --run-dir shut/run",
    ):
        with read_only(Path("shut")):
            status, _, error = command(*line.split())
        assert (status, "cannot write" in error, "Permission denied" in error) == (2, True, True)
    assert not [*Path("shut").iterdir()]
