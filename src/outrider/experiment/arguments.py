"""Arguments of the wrong kind, refused with what to give instead."""

import os
import re
from pathlib import Path
from typing import Any

from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.system.atomic import as_path

FOREIGN = {
    ".zip": "a zip archive, such as a Stable-Baselines3 model",
    **dict.fromkeys((".pt", ".pth", ".ckpt"), "a PyTorch file"),
    **dict.fromkeys((".pkl", ".pickle"), "a pickle"),
    ".onnx": "an ONNX model",
    ".toml": "a config file",
}
# A folder's name may have a dot in it, so only these are taken for a file's suffix.
FILE_SUFFIXES = {
    *FOREIGN,
    *(".safetensors", ".h5", ".hdf5", ".npz", ".npy", ".csv", ".json", ".jsonl", ".parquet"),
    *(".tar", ".gz", ".tgz", ".html", ".md", ".txt", ".mp4", ".gif"),
}


def path_for(name: str, given: Any) -> Path:
    if isinstance(given, str | os.PathLike) and isinstance(os.fspath(given), str):
        return as_path(given)
    raise UsageError(f"{name} should be a path, but got {type(given).__name__}.")


def saved_at(name: str, given: Any) -> Path:
    """Return the path of what should be a run, a published agent or a checkpoint."""
    if hasattr(given, "predict"):
        raise UsageError(
            f"{name} should be a run, but got an agent. Pass what outrider.train returned, or"
            " the run's directory."
        )
    path = path_for(name, given)
    try:
        if path.is_dir():
            os.scandir(path).close()
    except PermissionError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}. Ask its owner for access."
        ) from None
    if (kind := FOREIGN.get(path.suffix.lower())) and path.is_file():
        with path.open("rb") as file:
            if file.read(10)[8:] != b'{"':  # how a checkpoint begins, whatever it is called
                raise UsageError(
                    f"{path} is {kind}, not an Outrider run. Name a run's folder or one of its"
                    " .safetensors checkpoints. `outrider import` reads Stable-Baselines3's."
                )
    return path


def is_environment(given: Any) -> bool:
    return hasattr(given, "step") and hasattr(given, "reset") and not isinstance(given, type)


def refuse_as_environment(given: Any) -> None:
    if isinstance(given, Config):
        raise UsageError("got a Config as the environment. Pass it as config=...")
    if isinstance(given, str | os.PathLike) and ":" not in (path := Path(given)).name:
        if path.suffix == ".toml":
            raise UsageError(f"{path} is a config file, not an environment. Use --config {path}.")
        if path.suffix == ".py":
            raise UsageError(f"name the class or function in that file too: {path}:MyEnv.")


def output_file(given: Any, *suffixes: str) -> Path:
    """Return an output's path. Raise if its suffix names another format, as .v2 or .tmp do not."""
    path = path_for("--out", given)
    suffix = path.suffix.lower()
    if suffix not in suffixes and re.fullmatch(r"\.(?!v\d+$|tmp$|part$)[a-z][a-z0-9]*", suffix):
        raise UsageError(
            f"this command does not write {suffix}. Name the file"
            f" {' or '.join(str(path.with_suffix(own)) for own in suffixes)}."
        )
    return path


def output_folder(given: Any) -> Path:
    path = path_for("the output", given)
    if path.suffix.lower() in FILE_SUFFIXES and not path.is_dir():
        raise UsageError(f"{path} would be a folder, not a file. Name it {path.with_suffix('')}.")
    return path
