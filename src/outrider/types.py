"""Names for the shapes that data takes. Importing them does not import torch."""

import os
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]  # a batch of observations: an array a field, batch axis first
Metrics: TypeAlias = dict[str, float]
State: TypeAlias = dict[str, Any]  # arrays, tensors and JSON values, nested in dicts and lists
Values: TypeAlias = dict[str, Any]  # of settings, by dotted key
PathLike: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int], None]  # is told how much of how much is done
Warn: TypeAlias = Callable[[str], None]


class Steppable(Protocol):
    """An environment or a vector of them, of any library."""

    @property
    def step(self) -> Callable[..., Any]: ...
