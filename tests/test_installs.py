"""A wheel, and an install from git, work outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import summary
from injecting import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]


def wheel():
    subprocess.run([*PIP, "wheel", *ALONE, ROOT], check=True)
    return next(Path().glob("outrider-*.whl"))


def git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git clone")
    return f"git+file://localhost{ROOT}"


@pytest.mark.parametrize(("source", "kernels"), [(wheel, "true"), (git_url, "false")])
def test_an_install_trains(source, kernels):
    """Each new place compiles the kernels anew, so only one of them does."""
    site = Path("site").resolve()
    subprocess.run([*PIP, "install", *ALONE, "--target", site, source()], check=True)

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *words], env=environment, text=True)

    assert python("-c", "import outrider; print(outrider.__file__)").startswith(str(site))
    job = f"MiniGrid-Empty-5x5-v0 --stop-at-success 0.95 --threads 1 --speed.kernels {kernels}"
    python(site / "bin/outrider", "train", *job.split(), "--run-dir", "run")
    assert summary("run")["success_rate"] >= 0.95
    assert [*site.glob("outrider/tools/report/page.html")] and [*site.glob("outrider/py.typed")]
