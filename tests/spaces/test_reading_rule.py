"""One rule reads an observation, for check, train, eval, predict and export."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import train
from toys import Match, Toy

import outrider
from outrider import check, export
from outrider.spaces.spaces import Spaces

TABLE, BYTES = spaces.Box(0, 9, (3, 2)), spaces.Box(0, 255, (2,), np.uint8)
FOUR, WIDE = spaces.Discrete(4, start=1), spaces.Box(-np.inf, np.inf, (2,), np.float64)
PAIR = spaces.Tuple([FOUR, BYTES])
NUMBERS = np.arange(6, dtype=np.float32).reshape(3, 2)
TINY = {"total_steps": 64, "epochs": 1}


@pytest.fixture(autouse=True)
def brief_checks(monkeypatch):
    monkeypatch.setattr("outrider.tools.check.MAX_STEPS", 100)


def showing(space, show):
    class Showing(Toy):
        observation_space = space

        def observe(self):
            return show(self.t) if callable(show) else show

        def outcome(self, action):
            return float(action), self.t == 5, False

    return Showing


def problems(env, **settings):
    return [each.text for each in check(env, **settings) if each.level == "problem"]


@pytest.mark.parametrize(
    ("space", "given", "stored"),
    [
        (TABLE, NUMBERS.tolist(), NUMBERS),
        (TABLE, NUMBERS.astype(object), NUMBERS),
        (TABLE, NUMBERS[:, None].astype(np.int64), NUMBERS),
        (TABLE, torch.tensor(NUMBERS, requires_grad=True), NUMBERS),
        (TABLE, torch.tensor(NUMBERS).bfloat16(), NUMBERS),
        (TABLE, NUMBERS + 4.5, NUMBERS + 4.5),
        (spaces.Box(0, 9, (1,)), 3, [3]),
        (BYTES, [3.0, 255.0], [3, 255]),
        (FOUR, 2.0, [1]),
        (FOUR, np.uint8([[4]]), [3]),
        (spaces.Box(0, 255, (6, 6, 1), np.uint8), np.eye(6, dtype=bool), np.eye(6)[None]),
    ],
)
def test_what_loses_nothing_is_read(space, given, stored):
    assert (Spaces(space, FOUR).read_one(given)["observation"] == [stored]).all()
    assert not problems(showing(space, given))


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (TABLE, NUMBERS.T, r"has shape \(2, 3\), and the space has shape \(3, 2\)"),
        (TABLE, NUMBERS.ravel(), r"has shape \(6,\)"),
        (spaces.Box(0, 1, (6, 8, 3)), np.zeros((8, 6, 3)), r"\(8, 6, 3\).*\(6, 8, 3\)"),
        (TABLE, None, "it is None"),
        (WIDE, [[1], [2, 3]], "array of numbers"),
        (WIDE, ["1", "2"], "array of numbers"),
        (BYTES, [0.5, 1], "holds 0.5.* 0 to 255"),
        (BYTES, [1, 256], "holds 256"),
        (BYTES, [np.nan, 1], "holds nan"),
        (FOUR, 1.5, "holds 1.5.* 1 to 4"),
        (FOUR, 2**32 + 2, "holds 4294967298"),
        (FOUR, 0, r"it is \[0\].* 1 to 4"),
        (spaces.Text(5), 7, "Give a str"),
        (spaces.Dict(a=FOUR, b=FOUR), {"a": 1, "c": 1}, r"lacks 'b', and has \['a', 'c'\]"),
        (PAIR, (1, [1, 1], 2), "has 3 parts, and the space has 2"),
    ],
)
def test_what_would_change_is_refused_by_all(space, given, message):
    sound = space.sample()
    run = train(showing(space, sound), "sound", **TINY)
    broken = showing(space, given)
    for use in (
        lambda: train(broken, **TINY),
        lambda: outrider.evaluate(run, 1, env=broken),
        lambda: outrider.load(run).predict(given),
    ):
        with pytest.raises(outrider.UsageError, match=message) as refusal:
            use()
    assert problems(broken)[0][:40] == str(refusal.value)[:40]


def test_an_undeclared_key_is_named():
    env = showing(spaces.Dict(a=FOUR), {"a": 1, "goal": 2})
    assert "['goal']" in check(env)[0].text
    with pytest.warns(UserWarning, match="goal"):
        train(env, **TINY)


def test_a_mask_of_logits_is_refused():
    with pytest.raises(outrider.UsageError, match="holds -inf"):
        Spaces(FOUR, spaces.Discrete(2)).read_masks(np.array([0, -np.inf]), 1)


def test_predict_tells_a_batch_from_an_added_axis():
    agent = outrider.load(train(Match, **TINY))
    shapes = {(3, 1): (), (1, 3): (1,), (5, 3, 1): (5,), (3, 3): (3,)}
    assert {each: np.shape(agent.predict(np.zeros(each))[0]) for each in shapes} == shapes


def test_an_exported_graph_reads_a_stack_and_refuses_what_predict_refuses():
    space = spaces.Dict(cell=FOUR, speed=WIDE, view=spaces.Box(0, 255, (2, 8, 9, 3), np.uint8))
    sound = space.sample()
    run = train(showing(space, sound), **TINY)
    export(run, "agent.onnx", greedy=True)
    session = onnxruntime.InferenceSession("agent.onnx")

    def value(**changes):
        return session.run(["value"], {k: np.array([v]) for k, v in (sound | changes).items()})[0]

    assert value() == pytest.approx(outrider.load(run).value(sound), abs=1e-4)
    for change in ({"cell": 0}, {"cell": 5}, {"speed": [np.nan, 0]}, {"speed": [0.0]}):
        with pytest.raises(Exception, match=r"TopK|invalid dimensions"):
            value(**change)
