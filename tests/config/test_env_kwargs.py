"""An environment's keyword arguments arrive as they were given."""

import functools
from pathlib import Path

import numpy as np
import pytest
from helpers import train
from hypothesis import given, settings
from hypothesis import strategies as st

import outrider
from outrider import Config, UsageError
from outrider.config.keys import values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.experiment.request import MAX_KWARGS_BYTES, Request

KWARGS = {
    "prizes": {1: 1.0, (0, 2): None, "$tuple": [1]},
    "shape": (2, [3, (4,)]),
    "order": {"a": {"x": 1}, "b": 2},
    "numbers": [np.float32(0.1), np.int64(3), np.bool_(True), float("nan"), 2**70],
    "table": np.arange(6, dtype=np.uint8).reshape(2, 3),
    "others": [{3}, Path("maps")],
}
RECORDER = """
from toys import Match

def make(**kwargs):
    with open("seen", "a") as file:
        print(ascii(kwargs), file=file, end="|")
    return Match()
"""


def seen():
    texts = set(Path("seen").read_text().split("|")[:-1])
    Path("seen").unlink()
    return texts


def test_they_arrive_as_given_wherever_the_environment_is_made():
    Path("recorder.py").write_text(RECORDER)
    train("recorder.py:make", env_kwargs=KWARGS, total_steps=64, **{"env.processes": 1})
    assert seen() == {ascii(KWARGS)}
    outrider.resume("run", total_steps=128, quiet=True, env={"processes": 0})
    assert seen() == {ascii(KWARGS)}
    outrider.train(config="run/config.toml", total_steps=64, quiet=True)
    assert seen() == {ascii(KWARGS)}
    outrider.evaluate("run", 1, env_kwargs={"shape": (5,)})
    assert seen() == {ascii(KWARGS | {"shape": (5,)})}


KEYS = st.integers() | st.text(max_size=3) | st.sampled_from(["$dict", "$numpy", "$array"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@settings(max_examples=60)
@given(VALUES)
def test_any_plain_data_survives_a_config_file(value):
    text = to_toml(Config(env={"kwargs": {"value": value}}), only=["env.kwargs"])
    Path("mine.toml").write_text(text, "utf-8")
    config = merge([Layer.from_file(Path("mine.toml"))])
    assert repr(config.env.kwargs) == repr({"value": value})


def test_simple_ones_stay_a_table_and_the_largest_fit_a_config_file():
    simple = {"size": 8, "map": ["SF", "FG"], "rewards": {"goal": 1.0}}
    assert values_of(Config(env={"kwargs": simple}))["env.kwargs"] == simple
    large = {"prices": [[7] * (MAX_KWARGS_BYTES // 3 - 20)]}
    Path("mine.toml").write_text(to_toml(merge(Request.of({"env_kwargs": large}).layers)))
    assert merge(Request.of({}, "mine.toml").layers).env.kwargs == large


def nested(times, copies=1):
    return functools.reduce(lambda inner, _: [inner] * copies, range(times), 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"a": nested(5000)}, "deeper than 64"),
        (lambda: '{"a": ' + "[" * 100_000, "deeper than 64"),
        (lambda: {"a": nested(5, 1000)}, "too large"),
        (lambda: {"a": np.broadcast_to(0.0, (10**6, 10**6))}, "too large"),
        (lambda: {"a": "x" * MAX_KWARGS_BYTES}, "limit of 240 KiB"),
        (lambda: {"a": print}, "cannot be saved"),
        (lambda: '{"a": {"$numpy": ["int8", [9], [1]]}}', "env.kwargs cannot be"),
    ],
)
def test_what_cannot_be_kept_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        Request.of({"env_kwargs": make()})
