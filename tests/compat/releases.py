"""The released commits, and running their code."""

import os
import subprocess
import sys
from pathlib import Path

import outrider

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FIXTURES = HERE / "fixtures"


def releases():
    """Commits by version."""
    lines = (HERE / "releases.txt").read_text().splitlines()
    return dict(line.split() for line in lines if line and not line.startswith("#"))


def unpack(commit, tree):
    tree.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], cwd=tree, input=archive, check=True)


def python_path(tree):
    return os.pathsep.join([str(tree / "src"), str(HERE.parent)])


def write_with(tree, version, what, folder):
    """Have the code in `tree` write into `folder`, as a user who has named no code before."""
    folder.mkdir(parents=True)
    own = {"PYTHONPATH": python_path(tree), "XDG_STATE_HOME": str(folder / "state")}
    command = [sys.executable, "-m", "compat.writing", what, tree, version]
    subprocess.run(command, cwd=folder, env=os.environ | own, check=True)


def assert_imported_from(tree):
    """Otherwise an installed copy could stand in for both sides, and everything would agree."""
    found = Path(outrider.__file__).resolve()
    assert found.is_relative_to(tree.resolve() / "src"), f"imported {found}, not that of {tree}"
