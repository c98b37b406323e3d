"""What a run was made with."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata

from outrider.types import State

PACKAGES = "outrider torch numpy gymnasium envpool minigrid ale-py crafter mujoco box2d"


def provenance() -> State:
    return {"versions": dict(_versions()), "git_commit": _git_commit()}


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _git_commit() -> str | None:
    """Of the repository that the user is working in."""
    command = ["git", "rev-parse", "--verify", "HEAD"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
