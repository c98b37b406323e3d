"""Outputs that cannot be written end in a message, and leave nothing."""

import ctypes
import os
import resource
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
from helpers import train

CAPABILITIES_V3, OVERRIDE_MODES = 0x20080522, 0b110  # Linux's


@contextmanager
def files_up_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def bound_by_modes():
    """Root may read and write anywhere, until it lays those capabilities down."""
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(CAPABILITIES_V3)
    libc.capget(header, held := (ctypes.c_uint32 * 6)())
    libc.capset(header, type(held)(held[0] & ~OVERRIDE_MODES, *held[1:]))
    try:
        yield
    finally:
        libc.capset(header, held)


@contextmanager
def with_mode(folder, mode):
    folder.chmod(mode)
    try:
        with nullcontext() if os.geteuid() else bound_by_modes():
            yield
    finally:
        folder.chmod(0o755)


@pytest.mark.parametrize("size", [100, 50_000, 300_000])
def test_a_dataset_that_outgrows_its_disk(size, command):
    train("CartPole-v1", total_steps=64)
    with files_up_to(size):
        status, _, error = command("collect", "run", "--episodes", 100, "--out", "out/data-v0")
    assert (status, "Make room" in error, "Traceback" in error) == (2, True, False)
    assert not [*Path("out").iterdir()]


def test_every_output_into_a_read_only_folder(command):
    train("CartPole-v1", callback=lambda _: False)
    Path("sweep.toml").write_text("env = 'CartPole-v1'")
    Path("shut").mkdir()
    for line in (
        "collect run --episodes 1 --out shut/data-v0",
        "eval run --video shut/film.mp4",
        "report run --out shut/deeper/page.html",
        "sweep sweep.toml --out shut/sweep",
        "train CartPole-v1 --run-dir shut/run",
    ):
        with with_mode(Path("shut"), 0o555):
            status, _, error = command(*line.split())
        assert status == 2 and "cannot write" in error and "Permission denied" in error, error
    assert not [*Path("shut").iterdir()]


def test_a_run_that_may_not_be_read(command):
    train("CartPole-v1", total_steps=64)
    for line in ("eval run", "resume run", "report run", "export run --out a.onnx"):
        with with_mode(Path("run"), 0):
            status, _, error = command(*line.split())
        assert status == 2 and "cannot read run: Permission denied" in error, error
