"""Writing a file so that a crash or a full disk leaves either the old one or the new one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from outrider.errors import RunError, UsageError
from outrider.types import PathLike

WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser()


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


@contextmanager
def reporting_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in WRITE_ERRORS:
            raise
        raise RunError(
            f"cannot write to {folder}: {error.strerror}. The last checkpoint is whole. Make room,"
            " then resume."
        ) from None


@contextmanager
def staged(path: Path, replace: bool = False) -> Iterator[Path]:
    """Gives a place to build an output, file or folder, which moves to `path` only when whole."""
    draft = None
    try:
        if path.exists() and not replace and (path.is_file() or any(path.iterdir())):
            raise UsageError(f"{path} already exists. Choose another path, or add --force.")
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.absolute().parent) as scratch:
            yield (draft := Path(scratch) / (path.name or "output"))
            if draft.is_dir() and path.is_dir():  # whatever else the folder holds stays
                for part in draft.iterdir():
                    if part.is_dir() and (path / part.name).is_dir():
                        shutil.rmtree(path / part.name)
                    part.replace(path / part.name)
            else:
                draft.replace(path)
    except OSError as error:
        is_ours = draft is None or draft.parent.name in str(error.filename)
        if not (is_ours or error.errno in (*WRITE_ERRORS, errno.EIO)):
            raise  # the environment's own, say
        cause = error.strerror or error
        raise UsageError(f"cannot write {path}: {cause}. Check the path.") from None


def _keep(path: Path, name: Path) -> None:
    """By a second link where there are links, so that `path` is never missing."""
    name.unlink(missing_ok=True)
    try:
        name.hardlink_to(path)
    except OSError:
        path.replace(name)
