"""The comparisons let additions pass, and nothing else."""

import pytest

from compat.breaks import breaks
from compat.comparing import assert_kept
from compat.members import signature

OLD = {"f": signature(lambda a, b=1, *, c=2, **rest: 0)}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a=0, b=1, d=3, *, e=4, c=2, **others: 0, []),
        (lambda a, *, c=2, **rest: 0, ["b is gone"]),
        (lambda a, b=1, *, c=2: 0, ["VAR_KEYWORD is gone"]),
        (lambda a, d=3, b=1, *, c=2, **rest: 0, ["b has moved"]),
        (lambda a, *, b=1, c=2, **rest: 0, ["b is now KEYWORD_ONLY"]),
        (lambda a, b=1, *, c=3, **rest: 0, ["the default of c was 2, and is 3"]),
        (lambda a, b, *, c=2, **rest: 0, ["the default of b was 1, and is None"]),
        (lambda a, b=1, *, c=2, d, **rest: 0, ["d is new, and has no default"]),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(function, expected):
    assert breaks(OLD, {"f": signature(function)}) == [f"f: {each}" for each in expected]


def test_an_attribute_keeps_its_kind():
    assert breaks({"x": "int"}, {"x": "int", "y": "str"}) == []
    assert breaks({"x": "int"}, {"x": "str"}) == ["x was int, and is str"]


def test_rows_may_gain_keys():
    assert_kept([{"loss": 0.5}], [{"loss": 0.5, "kl": 0.1}])


@pytest.mark.parametrize("new", [[], [{}], [{"loss": 0.5 + 1e-15}], [{"loss": 0.5}] * 2])
def test_rows_may_not_change(new):
    with pytest.raises(AssertionError):
        assert_kept([{"loss": 0.5}], new)
