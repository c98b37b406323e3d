"""Calls that simulators often make, and that numba would refuse."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    """numba's own takes no scalar."""
    low = a if a_min is None else np.maximum(a, a_min)
    return low if a_max is None else np.minimum(low, a_max)


def _norm(x: Any, ord: Any = None) -> Any:
    """numba's own needs SciPy."""
    return np.sqrt((x * x).sum()) if ord is None else np.linalg.norm(x, ord)


def _float_of_bool(x: Any) -> Any:
    return (lambda x: 1.0 * x) if isinstance(x, types.Boolean) else None


overload(float, strict=False)(_float_of_bool)
SUBSTITUTES = {id(np.clip): register_jitable(_clip), id(np.linalg.norm): register_jitable(_norm)}
