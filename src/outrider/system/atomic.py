"""Writing a file so that a crash or a full disk leaves either the old one or the new one."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from outrider.errors import RunError, UsageError
from outrider.types import PathLike

WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS)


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
        is_inside = Path(str(error.filename)).absolute().is_relative_to(folder.absolute())
        is_refused = error.errno in REFUSALS and error.filename and is_inside
        if not (is_refused or error.errno in WRITE_ERRORS):
            raise
        remedy = "Make it writable" if is_refused else "Make room"
        raise RunError(
            f"cannot write to {folder}: {error.strerror}. The last checkpoint is whole. {remedy},"
            " then resume."
        ) from None


@contextmanager
def staged(path: Path, replace: bool = False) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which moves to `path` once it is complete."""
    draft = None
    try:
        if path.exists() and not replace and (path.is_file() or any(path.iterdir())):
            raise UsageError(f"{path} already exists. Choose another path, or add --force.")
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
        with _scratch_in(path.absolute().parent) as scratch:
            yield (draft := scratch / (path.name or "output"))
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
        remedy = "Make room, or choose another path"
        if error.errno not in WRITE_ERRORS:
            remedy = "Choose a path that you may write to"
        raise UsageError(f"cannot write {path}: {cause}. {remedy}.") from None


def clear_scratch(scratch: Path) -> None:
    """Remove a folder that `staged` made, unless its process is alive and so holds its lock."""
    lock = Path(f"{scratch}.lock")
    with suppress(OSError):  # a Timeout is one
        with FileLock(lock, timeout=0):
            shutil.rmtree(scratch, ignore_errors=True)
        lock.unlink()


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    for lock in folder.glob(f".partial-{'[0-9a-f]' * 12}.lock"):
        clear_scratch(lock.with_suffix(""))
    scratch = folder / f".partial-{secrets.token_hex(6)}"
    try:
        with FileLock(f"{scratch}.lock"):  # first, so that the folder is never seen without it
            scratch.mkdir()
            yield scratch
    finally:
        clear_scratch(scratch)


def _keep(path: Path, name: Path) -> None:
    """Keep the old file as `name`, by a hard link if possible, so that `path` is never missing."""
    name.unlink(missing_ok=True)
    try:
        name.hardlink_to(path)
    except OSError:
        path.replace(name)
