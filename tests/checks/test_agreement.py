"""On generated environments, check, train, predict and a resume all accept, or all refuse alike.

AGREEMENT_SEEDS=1000 tries more of them.
"""

import os
import random
import re
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_identical, train, untimed
from toys import Toy

import outrider
from outrider.api import check
from outrider.spaces.actions import Actions
from outrider.spaces.trees import assemble, dig, leaves

# Each leaf, with the defects that it can have.
LEAVES = [
    (spaces.Box(-1, 1, (3, 2)), ["transposed", "nan", "none"]),
    (spaces.Box(-np.inf, np.inf, (), np.float64), ["nan", "none"]),
    (spaces.Box(-9, 9, (2, 1, 3), np.int64), ["transposed", "nan"]),
    (spaces.Box(0, 255, (5, 6, 3), np.uint8), ["transposed", "fraction", "beyond"]),
    (spaces.Box(0, 1, (2,), np.float16), ["nan"]),
    (spaces.MultiBinary(3), ["fraction", "beyond"]),
    (spaces.Discrete(3, start=-1), ["fraction", "outside", "none"]),
    (spaces.MultiDiscrete([[2, 3, 2], [4, 2, 2]]), ["transposed", "outside"]),
    (spaces.Text(6), ["none"]),
]
# What each does to a value, and the words that name it.
DEFECTS = {
    "transposed": (np.transpose, "it has shape"),
    "nan": (lambda value: value * np.nan, "non-finite observation"),
    "none": (lambda value: None, "it is None"),
    "fraction": (lambda value: value + 0.5, r"it holds -?\d+\.5"),
    "beyond": (lambda value: value.astype(int) + 256, "0 to 255"),
    "outside": (lambda value: value + 7, "outside its space"),
    "stuck": (lambda value: value, "no legal action"),
}
STYLES = {
    "as declared": lambda value: value,
    "beyond its bounds": lambda value: value,
    "lists": lambda value: value.tolist(),
    "doubles": lambda value: value.astype(float),
    "tensors": torch.tensor,
    "an added axis": lambda value: value.reshape(*value.shape, 1, 1),
    "no axis of size 1": np.squeeze,
}
ACTIONS = [
    spaces.Discrete(3, start=2),
    spaces.MultiDiscrete([2, 3]),
    spaces.Box(-50, 50, (2,)),
    spaces.Dict(gear=spaces.Discrete(2), push=spaces.Box(0, np.inf)),
]
ENDINGS = ["terminated", "truncated", "both", "with nothing", "with the defect"]
CASES = [*DEFECTS, *ENDINGS]


@dataclass
class Design:
    observation: spaces.Space
    action: spaces.Space
    style: str
    number: type  # of rewards and flags
    ending: str
    length: int
    mask: str | None  # where it is given
    defect: str
    path: tuple  # of the leaf that has it
    bonus: str
    is_broken: bool


def design_of(seed):
    """The seeds take each defect and each ending in turn, and draw all else."""
    rng, case = random.Random(seed), CASES[seed % len(CASES)]

    def one(options):
        return rng.choice(list(options))

    def other(depth):
        return nest(other(depth - 1), depth - 1) if depth and one([0, 1]) else one(LEAVES)[0]

    def nest(part, depth):
        parts = [part, *(other(depth) for _ in range(one([0, 1, 2])))]
        rng.shuffle(parts)
        return one([spaces.Tuple(parts), spaces.Dict(dict(zip("xyz", parts, strict=False)))])

    defect = case if case in DEFECTS else one(DEFECTS)
    leaf = observation = deepcopy(one(e for e, names in LEAVES if defect in (*names, "stuck")))
    for depth in range(one([0, 1, 2])):
        observation = nest(observation, depth)
    (path,) = (path for path, each in leaves(observation) if each is leaf)
    action = one(e for e in ACTIONS if Actions(e).sizes or defect != "stuck")
    homes = [None] * (defect != "stuck") + ["info", "method"] * bool(Actions(action).sizes)
    ending = case if case in ENDINGS else one(ENDINGS)
    bonus = "none" if isinstance(leaf, spaces.Text) else one(["none", "count", "tiling"])
    manner = one(STYLES), one([float, np.float32, np.array]), ending, one([1, 3, 5])
    return Design(observation, action, *manner, one(homes), defect, path, bonus, case in DEFECTS)


class Generated(Toy):
    def __init__(self, design, is_broken):
        self.design, self.is_broken = design, is_broken
        self.observation_space, self.action_space = design.observation, design.action
        if design.mask == "method":
            self.action_masks = self.mask

    def is_defective(self):
        is_over = self.t == self.design.length
        return self.is_broken or (is_over and self.design.ending == "with the defect")

    def leaf(self, path):
        space = dig(self.observation_space, path)
        space.seed(int(self.np_random.integers(2**31)))
        value = space.sample()
        if space.dtype == np.float32 and self.design.style == "beyond its bounds":
            value *= 3
        if path == self.design.path and self.is_defective():
            return DEFECTS[self.design.defect][0](value)
        return value if isinstance(value, str) else STYLES[self.design.style](np.asarray(value))

    def observe(self):
        if self.t == self.design.length and self.design.ending == "with nothing":
            return None
        return assemble(self.observation_space, self.leaf)

    def mask(self):
        is_stuck = self.design.defect == "stuck" and self.is_defective()
        legal = np.arange(sum(Actions(self.action_space).sizes)) > (np.inf if is_stuck else 0)
        return legal.tolist() if self.design.style == "lists" else legal

    def info(self):
        return {"action_mask": self.mask()} if self.design.mask == "info" else {}

    def outcome(self, action):
        ending, number = self.design.ending, self.design.number
        flags = ending != "truncated", ending in ("truncated", "both")
        is_over = self.t == self.design.length
        return number(self.np_random.normal()), *(number(e and is_over) for e in flags)


def refusal_of(use):
    try:
        use()
    except (outrider.UsageError, outrider.RunError) as error:
        return str(error)
    return None


@pytest.mark.parametrize("seed", range(int(os.environ.get("AGREEMENT_SEEDS", 3 * len(CASES)))))
def test_check_train_predict_and_resume_agree(monkeypatch, seed):
    monkeypatch.setattr("outrider.tools.check.MAX_STEPS", 20)
    monkeypatch.setattr("outrider.tools.check.REPEATED_STEPS", 5)
    design, is_broken = design_of(seed), False

    def make():
        return Generated(design, is_broken)

    def start(folder, **more):
        sizes = {"num_envs": 2, "num_steps": 4, "total_steps": 16, "epochs": 1}
        if design.bonus != "none":
            sizes["rollout.warmup_steps"] = 4
        return train(make, folder, bonus=design.bonus, **sizes, **more)

    def predict():
        observation, _ = (env := make()).reset(seed=0)
        masks = env.mask() if design.mask else None
        action, _ = outrider.load("half").predict(observation, action_masks=masks)
        assert design.action.contains(action)

    start("half", callback=lambda _: False)
    is_broken = design.is_broken
    problems = [each.text for each in check(make, num_envs=2) if each.level == "problem"]
    refusals = {
        "check": next(iter(problems), None),
        "train": refusal_of(lambda: start("whole")),
        "predict": refusal_of(predict),
        "resume": refusal_of(lambda: outrider.resume("half", env=make, quiet=True)),
    }
    if is_broken:
        cause = DEFECTS[design.defect][1]
        assert all(re.search(cause, each or "") for each in refusals.values()), refusals
    else:
        assert refusals == dict.fromkeys(refusals)
        assert_identical(untimed("half"), untimed("whole"))
