"""What users write in a `CompiledEnv` compiles, is never stale, and fails with its line."""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from compiled_toys import Corridor, Puck
from gymnasium import spaces
from helpers import envs_of, summary, train

import outrider
from outrider.envs.compiled.translating import Translation

PHYSICS = """
import numba
import numpy as np

GAIN, TABLE = 2.0, np.resize([1.0, 2.0], 200_000)  # too long for numba to copy

class Air:
    drag = 0.5

@numba.njit
def looked_up(i):
    return TABLE[i]

def scaled(by):
    return lambda x: by * x

halved = scaled(0.5)

def push(x, offset=1.0):
    return GAIN * halved(x) + looked_up(1) + Air.drag + offset
"""
GAME = """
import collections, random
import numpy as np
from compiled_toys import Puck
import physics

WORDS, QUEUE, RNG = {"a": 1}, collections.deque([1]), np.random.default_rng()

def helper(self, state, rng):
    %s

class Game(Puck):
    def __init__(self):
        self.table, self.count, self.walls = np.ones(3), 0, []

    def at(self, index):
        return self.table[index]

    def step_state(self, state, action, rng):
        return helper(self, state, rng), False
"""


@pytest.fixture
def game(monkeypatch):
    """Return a function that writes two modules anew, and gives their class."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(line="return physics.push(4.0)", physics=PHYSICS):
        Path("physics.py").write_text(physics)
        Path("game.py").write_text(GAME % line)
        forget()
        return importlib.import_module("game").Game

    def forget():
        importlib.invalidate_caches()
        for name in ("game", "physics"):
            sys.modules.pop(name, None)

    yield write
    forget()


def first_reward(kind):
    with envs_of(kind) as envs:
        return envs.step(np.zeros((1, 2), np.float32))[0].rewards[0]


def test_helpers_in_another_module_compile_and_follow_an_edit(game):
    assert first_reward(kind := game()) == 7.5
    sys.modules["physics"].TABLE[1] = 3  # as in a notebook
    assert first_reward(kind) == 8.5
    sys.modules["physics"].TABLE = np.resize([1.0, 2.0], 200_000)
    assert first_reward(kind) == 7.5


def test_any_edit_changes_the_key_and_a_parameter_does_not(game):
    edits = [
        ("GAIN, TABLE = 2.0", "GAIN, TABLE = 2"),
        ("[1.0, 2.0]", "[1.0, 2.5]"),
        ("drag = 0.5", "drag = 0.6"),
        ("TABLE[i]", "-TABLE[i]"),
        ("by * x", "by + x"),
        ("scaled(0.5)", "scaled(0.25)"),
        ("offset=1.0", "offset=2.0"),
    ]
    keys = [Translation(game(physics=PHYSICS.replace(*edit))()).key for edit in [("", ""), *edits]]
    assert len({*keys}) == len(keys)
    assert Translation(game()()).key == keys[0]
    assert Translation(Corridor(5, prize=2.0)).key == Translation(Corridor(9)).key


def test_numpy_calls_that_numba_lacks_are_supplied(game):
    line = "return np.linalg.norm(np.clip(self.table * 9, None, 2)) + np.clip(5.0, 0, 1)"
    line += " + sum([wall for wall in self.walls])"  # an empty list
    assert first_reward(game(line)) == pytest.approx(12**0.5 + 1)


REFUSED = {
    "dict": ("return WORDS['a']", "Untyped global name 'WORDS'.*A constant or an attribute"),
    "deque": ("return QUEUE[0]", "QUEUE"),
    "typo": ("return self.tabel[0]", "'tabel'.*Check the name"),
    "own state": ("return self.state[0]", "'state'"),
    "attribute": ("self.count += 1; return 0.0", "all that changes in `state`"),
    "table": ("self.table[0] = 1; return 0.0", "all that changes in `state`"),
    "own generator": ("return RNG.random()", "Draw from rng"),
    "choice": ("return rng.choice(3)", r"integers\(a, b\)"),
    "one bound": ("return rng.integers(3)", r"integers\(a, b\)"),
    "in a method": ("return self.at(0.5)", "must be an int"),
    "mixed": ("state[:] = 1, 0.5; return 0.0", "one type"),
    "keyword": ("return self.at(index=0)", "positional arguments"),
    "import": ("import os; return 0.0", "unsupported opcode"),
    "unsafe numpy": ("return np.random.rand()", "global generator. Draw from rng"),
    "unsafe random": ("return random.gauss(0, 1)", "global generator. Draw from rng"),
    "unsafe flat": ("return self.table.flat[5]", r"Use \.ravel\(\)"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_compile_is_named_with_its_line(game, name):
    line, advice = REFUSED[name]
    with pytest.raises(outrider.UsageError, match=advice) as caught:
        train(game(line))
    assert not Path("run").exists()
    number, line = (17, "return self.table[index]") if name == "in a method" else (10, line)
    assert f"game.py, line {number}:\n    {line}\n" in str(caught.value)


def test_what_numba_computes_otherwise_is_refused(game):
    with pytest.raises(outrider.UsageError, match=r"reward has 0.0 when compiled, but 0.125 as Py"):
        train(game("return 2 ** -len(self.table)"))


def rebinding(self, state, action, rng):
    state += 1
    state = state + 1
    return state[0], False


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"state_size": 0}, "state_size is 0"),
        ({"max_episode_steps": 1.5}, "max_episode_steps is 1.5"),
        ({"observation_space": spaces.Dict(a=spaces.Discrete(2))}, "Give a Box"),
        ({"observe": lambda state, out: None}, r"observe\(state, out\). Make it a @staticmethod"),
        ({"observe": lambda self, state, out: state}, r"out\[:\] = "),
        ({"step_state": rebinding}, "name state to a new array, at .*\n    state = state \\+ 1"),
        ({"action_mask": lambda self, state, out: None}, "take no mask"),
        ({"step_state": lambda self, state, action, rng: 1.0}, r"returns \(reward, terminated\)"),
        ({"reset_state": lambda self, state, rng: state[2]}, r"state\[2\].*\nIndexError"),
    ],
)
def test_a_class_that_does_not_fit_is_refused(parts, message):
    with pytest.raises(outrider.UsageError, match=message):
        first_reward(type("Unfit", (Puck,), parts))


FAULTS = {
    "index": r"compiled_toys.py, line \d+:\n    toll = self._tolls\[.*\nIndexError: index 1\d\d is",
    "zero": r"line \d+:\n    toll /= .*\n.*divide",
    "reward": "non-finite reward in environment",
    "category": "outside its space",
    "mask": "no legal action",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_an_error_in_a_check_and_late_in_training(fault):
    worst = outrider.check(Corridor(fault=fault, after=5))[0]
    assert worst.level == "problem" and re.search(FAULTS[fault], worst.text)
    late = {"callbacks": [BringCloser], "env_kwargs": {"fault": fault, "after": 99}}
    with pytest.raises((outrider.UsageError, outrider.RunError), match=FAULTS[fault]):
        train(Corridor, **late)
    assert summary("run")["steps"] == 128


class BringCloser(outrider.Callback):
    def on_update(self, training):
        if training.step == 128:
            training.envs.set_attr("after", 3)
