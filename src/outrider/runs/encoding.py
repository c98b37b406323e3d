"""How a checkpoint is stored: arrays in safetensors, all else as JSON in its metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
import torch
from xxhash import xxh3_128

from outrider.config.migrate import FORMAT, check_format, migrate_checkpoint
from outrider.errors import UsageError
from outrider.types import Arrays, State

S = TypeVar("S")


class DamagedCheckpointError(UsageError):
    """A checkpoint is truncated, altered, or not Outrider's."""


def encode(state: State) -> bytes:
    arrays: Arrays = {}
    tree = json.dumps(_extract(state, "", arrays))
    metadata = {"format": str(FORMAT), "state": tree, "checksum": _checksum(tree, arrays)}
    return safetensors.numpy.save(arrays, metadata)


def on_host(state: S) -> S:
    """Return a copy that can be sent to another process, with every tensor on the CPU."""
    arrays: Arrays = {}
    tree = _extract(state, "", arrays)
    copy: S = _insert(tree, {name: array.copy() for name, array in arrays.items()})
    return copy


def refuse_unsaveable(state: Any) -> None:
    """Raise a TypeError for what `encode` would fail on."""
    arrays: Arrays = {}
    json.dumps(_extract(state, "", arrays))
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} is an array of {array.dtype}")


def read(path: Path) -> State:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["format"])
            if version > FORMAT:
                check_format(version, FORMAT, path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if version < 1 or metadata["checksum"] != _checksum(metadata["state"], arrays):
            raise ValueError("its checksum does not match")
        state: State = _insert(json.loads(metadata["state"]), arrays)
        migrate_checkpoint(state, version)
    except UsageError:
        raise
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise DamagedCheckpointError(
            f"{path} is damaged or is not an Outrider checkpoint ({error})."
        ) from None
    return state


def _extract(value: Any, name: str, arrays: Arrays) -> Any:
    """Move every array into `arrays`, leaving its name in its place."""
    if isinstance(value, torch.Tensor | np.ndarray):
        while name in arrays:  # keys that hold a slash could meet
            name += "'"
        if isinstance(value, np.ndarray):
            arrays[name] = np.array(value, order="C", copy=None)
            return {"$array": name}
        arrays[name] = value.detach().cpu().contiguous().numpy()
        return {"$tensor": name}
    prefix = f"{name}/" if name else ""
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"cannot save {name}: the keys of a saved dict must be strings")
        return {key: _extract(item, prefix + key, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_extract(item, f"{prefix}{i}", arrays) for i, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _insert(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return [_insert(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$array"}:
        return arrays[value["$array"]]
    if value.keys() == {"$tensor"}:
        return torch.from_numpy(arrays[value["$tensor"]])
    return {key: _insert(item, arrays) for key, item in value.items()}


def _checksum(tree: str, arrays: Arrays) -> str:
    digest = xxh3_128(tree.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
