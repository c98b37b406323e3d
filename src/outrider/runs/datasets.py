"""Where Minari datasets are stored, and what they are called."""

import importlib
import os
import re
from pathlib import Path
from types import ModuleType

from outrider.errors import UsageError, require

FORMAT = 1


def minari_module(name: str) -> ModuleType:
    return importlib.import_module(f"minari.{name}")


def import_minari() -> ModuleType:
    require("h5py", "minari[hdf5]", "A dataset")
    return require("minari", "minari[hdf5]", "A dataset")


def dataset_id(folder: Path) -> str:
    """Return the folder's name in Minari's form, with its namespace if it is in Minari's root."""
    name = re.sub(r"[^-\w]+", "-", (folder := folder.resolve()).name) or "dataset"
    name = name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
    if (root := _minari_root()) not in folder.parent.parents:
        return name
    if not re.fullmatch(r"[-\w/]{2,}", namespace := folder.parent.relative_to(root).as_posix()):
        raise UsageError(
            f"Minari cannot list a dataset in {folder.parent}. Give that folder a name of two or"
            " more letters, digits, hyphens or underscores."
        )
    return f"{namespace}/{name}"


def dataset_folder(folder: Path) -> Path:
    """Return where a dataset of this name lies. Minari lists none if one is not named by its id.

    Any folder may become Minari's root, so only the working folder is taken not to be one.
    """
    path = folder.resolve()
    if _minari_root() not in path.parents and (path.exists() or path.parent == Path.cwd()):
        return folder
    name = dataset_id(folder).rpartition("/")[2]
    return folder if name == path.name else path.with_name(name)


def _minari_root() -> Path:
    return Path(
        os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets"
    ).resolve()
