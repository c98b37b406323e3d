"""Names for the shapes that data takes. Importing them does not import torch."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
"""A batch of observations: one array a field, batch axis first."""
Metrics: TypeAlias = dict[str, float]
State: TypeAlias = dict[str, Any]
"""Arrays, tensors and JSON values, nested in dicts and lists."""
