"""Writing a file so that a crash or a full disk leaves either the old one or the new one."""

import os
from pathlib import Path


def write_atomically(path: Path, data: bytes, keep_old_as: Path | None = None) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as and path.exists():
            _keep(path, keep_old_as)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # the rename itself must reach the disk too
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _keep(path: Path, name: Path) -> None:
    """By a second link where there are links, so that `path` is never missing."""
    name.unlink(missing_ok=True)
    try:
        name.hardlink_to(path)
    except OSError:
        path.replace(name)
