"""Comparing what a release gave with what today's code gives."""

import math


def assert_kept(old, new, tolerance=0.0, where=""):
    """All of `old` is in `new`, whose tables may have gained keys. Exact without a tolerance."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            assert key in new, f"{where}/{key} is gone"
            assert_kept(old[key], new[key], tolerance, f"{where}/{key}")
    elif isinstance(old, list) and isinstance(new, list):
        assert len(old) == len(new), f"{where} had {len(old)} items, and has {len(new)}"
        for i, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, tolerance, f"{where}/{i}")
    elif isinstance(old, float) and isinstance(new, float):
        close = math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance / 100)
        assert close, f"{where} was {old}, and is {new}"
    else:
        assert old == new, f"{where} was {old!r}, and is {new!r}"
