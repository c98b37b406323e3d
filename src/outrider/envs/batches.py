"""A vector's batches: arrays or tensors with a row for each environment, in any nesting."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from outrider.types import Array


def each_leaf(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to every array in some nesting of dicts and tuples."""
    if isinstance(value, Mapping):
        return {key: each_leaf(function, part) for key, part in value.items()}
    if isinstance(value, tuple) and not any(isinstance(part, str) for part in value):
        return tuple(each_leaf(function, part) for part in value)
    return function(value)


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")  # a subprocess of environments need not have torch


def leaves_of(batch: Any) -> list[Any]:
    leaves: list[Any] = []
    each_leaf(leaves.append, batch)
    return leaves


def device_of(batch: Any) -> str | None:
    return next((str(leaf.device) for leaf in leaves_of(batch) if is_tensor(leaf)), None)


def on_host(value: Any) -> Any:
    """Return an array of torch or JAX as NumPy's, and anything else as it is."""
    if isinstance(value, list):
        return [each_leaf(on_host, item) for item in value]
    if not is_tensor(value):
        return np.asarray(value) if hasattr(value, "__dlpack__") else value
    value = value.detach().cpu()
    with suppress(TypeError):
        return value.numpy()
    return value.float().numpy()  # NumPy has no bfloat16


def copy_to_host(value: Any) -> Any:
    """Return a copy of a value. A tensor stays a tensor, on the CPU."""
    return value.detach().cpu().clone() if is_tensor(value) else deepcopy(value)


def rows_of(batch: Any, which: Array) -> dict[int, Any]:
    """Return the rows of these environments. The batch has a row for all, or for just these."""
    envs = np.flatnonzero(which).tolist()

    def pick(place: int, env: int, leaf: Any) -> Any:
        return leaf if leaf is None else leaf[env if len(leaf) == len(which) else place]

    return {env: each_leaf(partial(pick, place, env), batch) for place, env in enumerate(envs)}
