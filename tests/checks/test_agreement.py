"""On generated environments, check, train, predict and a resume all accept, or all refuse alike."""

import re
import shutil
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from helpers import assert_identical, train, untimed
from hypothesis import event, given, settings
from hypothesis import strategies as st
from toys import Toy

import outrider
from outrider.api import check
from outrider.checks import inspection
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


@st.composite
def designs(draw):
    def one(options):
        return draw(st.sampled_from(list(options)))

    def nest(inner):
        parts = st.lists(inner, min_size=1, max_size=3)
        return parts.map(spaces.Tuple) | parts.map(lambda e: spaces.Dict(dict(zip("xyz", e))))  # noqa: B905

    observation = draw(st.recursive(st.sampled_from([e for e, _ in LEAVES]), nest, max_leaves=4))
    action, (path, leaf) = one(ACTIONS), one(leaves(observation))
    mask = one([None, "info", "method"] if Actions(action).sizes else [None])
    defect = one(next(names for each, names in LEAVES if each is leaf) + ["stuck"] * bool(mask))
    bonus = "none" if isinstance(leaf, spaces.Text) else one(["none", "count", "e3b"])
    manner = one(STYLES), one([float, np.float32, np.array]), one(ENDINGS), one([1, 3, 5])
    return Design(observation, action, *manner, mask, defect, path, bonus, draw(st.booleans()))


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


@settings(max_examples=50)
@given(designs())
def test_check_train_predict_and_resume_agree(monkeypatch, design):
    monkeypatch.setattr(inspection, "MAX_STEPS", 20)
    monkeypatch.setattr("outrider.checks.copies.REPEATED_STEPS", 5)
    is_broken = False

    def make():
        return Generated(design, is_broken)

    def start(folder, **more):
        shutil.rmtree(folder, ignore_errors=True)
        sizes = {"num_envs": 2, "num_steps": 4, "total_steps": 16, "epochs": 1}
        if design.bonus != "none":
            sizes["rollout.warmup_steps"] = 4
        return train(make, folder, bonus=design.bonus, **sizes, **more)

    def predict():
        observation, _ = (env := make()).reset(seed=0)
        masks = env.mask() if design.mask else None
        action, _ = outrider.load("half").predict(observation, action_masks=masks)
        assert design.action.contains(action)

    event(design.defect if design.is_broken else design.ending)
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
