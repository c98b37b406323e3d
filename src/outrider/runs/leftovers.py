"""Clearing what a killed process left half written in a run directory."""

from contextlib import suppress

from outrider.runs.directory import RunDirectory
from outrider.system.atomic import clear_scratch


def clear_leftovers(run: RunDirectory) -> None:
    """Only for whoever holds the run's lock, since no one else writes its `.NAME.partial` files.

    A report or a video may be on its way into the folder meanwhile, and is left alone.
    """
    for folder in (run.path, run.checkpoints, run.videos, run.datasets):
        for file in folder.glob(".*.partial"):
            with suppress(OSError):
                file.unlink()
        for scratch in folder.glob(".partial-*"):
            clear_scratch(folder / scratch.name.removesuffix(".lock"))
