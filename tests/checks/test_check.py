"""`outrider check`."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward
from toys import (
    Counting,
    Curriculum,
    Faulty,
    Licensed,
    Masked,
    Match,
    Noise,
    OldAPI,
    OneWorld,
    Reusing,
    Stuck,
    Unseeded,
)

import outrider
from outrider.api import check


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr("outrider.tools.check.MAX_STEPS", 300)
    monkeypatch.setattr("outrider.tools.check.RARE", 0.01)


class Outside(Counting):
    observation_space = spaces.Box(0, 2, (1,), np.float32)


class Misshapen(Counting):
    observation_space = spaces.Box(0, 9, (2,), np.float32)


class Miserly(Match):
    has_paid = False

    def outcome(self, action):
        reward, self.has_paid = float(not self.has_paid), True
        return reward, self.t == 8, False


class Careless(Match):
    def begin(self):
        self.target = random.randrange(3)


class SeededOnce(Match):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def begin(self):
        self.target = self.rng.integers(3)


def quitting(where):
    return type("Quitting", (Match,), {where: lambda *_, **__: sys.exit(0)})


@pytest.mark.parametrize(
    ("env", "level", "text"),
    [
        (Outside, "warning", "outside its space"),
        (Misshapen, "problem", "it has shape (1,), and the space has shape (2,)"),
        (lambda: Faulty("observation"), "problem", "non-finite observation"),
        (lambda: Faulty("reward"), "problem", "non-finite reward"),
        (Stuck, "problem", "no legal action"),
        (Unseeded, "warning", "seed is ignored"),
        (Careless, "warning", "the global generators (random)"),
        (SeededOnce, "ok", "give the same episode"),
        (Curriculum, "ok", "give the same episode"),
        (OneWorld, "warning", "probably through world. Each gets a process of its own"),
        (Licensed, "problem", "Use --num-envs 1"),
        (lambda: Licensed(5), "problem", "environment 6 of"),
        (quitting("__init__"), "problem", "sys.exit(0)"),
        (quitting("step"), "problem", "sys.exit(0)"),
        ("CartPole", "ok", "read as CartPole-v1"),
        (Reusing, "warning", "reuses its observation buffer"),
        (lambda: Counting(truncated=False), "warning", "--max-episode-steps"),
        (lambda: Match(offset=1e5), "warning", "observation has an extreme scale"),
        (lambda: Counting(reward=1e-7), "warning", "rewards have an extreme scale"),
        (lambda: Counting(reward=0), "warning", "training uses --bonus auto"),
        (lambda: Noise(spaces.Discrete(2 * 10**9)), "warning", "GB of memory"),
        (Miserly, "warning", "reward on only 1 of"),
        ("MiniGrid-KeyCorridorS6R3-v0", "warning", "training uses --bonus count"),
    ],
)
def test_check_finds(env, level, text):
    findings = check(env)
    texts = [each.text for each in findings if each.level == level]
    assert any(all(part in each for part in text.split("…")) for each in texts), findings


def paying(reward):
    """An environment whose every step pays `reward` of a uniform random number."""

    def outcome(self, action):
        return reward(self.np_random.random()), self.t == 8, False

    return type("Paying", (Match,), {"outcome": outcome})


@pytest.mark.parametrize(
    ("env", "level", "text"),
    [
        (paying(lambda u: -float(u < 0.3)), "warning", "only penalties"),
        (paying(lambda u: -1 - 99 * (u < 0.1)), "warning", "only penalties, down to -100"),
        (paying(lambda u: min(u - 0.4, 0) - 0.1), "warning", "only penalties"),
        (paying(lambda u: 10.0 if u < 0.1 else -1.0), "ok", "sees reward"),
        (paying(lambda u: -float(int(10 * u))), "ok", "dense cost"),
        ("Pendulum-v1", "ok", "dense cost"),
        ("MountainCar-v0", "warning", "every reward was -1"),
        (lambda: TimeLimit(Counting(99), 9), "warning", "every reward was 1"),
    ],
)
def test_a_penalty_is_no_reward(env, level, text):
    findings = check(env)
    assert any(each.level == level and text in each.text for each in findings), findings


def test_check_advises_only_what_is_off_and_can_be_turned_on():
    class Huge(Match):
        def outcome(self, action):
            return 1e6 * action, self.t == 8, False

    def said(env):
        return " ".join(each.text for each in check(env))

    text = said(lambda: Huge(offset=1e5))
    assert text.count("extreme scale") == 2 and "--" not in text
    text = said(lambda: TransformReward(Noise(spaces.Text(9)), lambda _: 0))
    assert "saw no reward" in text and "--bonus" not in text


@pytest.mark.parametrize("env", [Match, Masked, "CartPole-v1", "Blackjack-v1"])
def test_check_passes_a_sound_environment(env):
    findings = check(env)
    assert {each.level for each in findings} == {"ok"}, findings
    assert any("steps a second" in each.text for each in findings)


def test_check_makes_no_second_copy_for_one_environment(command):
    status, out, _ = command("check", "toys:Licensed", "--num-envs", 1)
    assert (status, "warning" in out, Path("refused").exists()) == (0, False, False)


def test_check_names_a_hang(monkeypatch):
    monkeypatch.setattr("outrider.tools.check.TIMEOUT", 1.0)
    assert "hung: no answer in 1 s" in check(lambda: Faulty("hang"))[0].text


def test_check_names_the_old_api():
    with pytest.raises(outrider.UsageError, match="old Gym API"):
        check(OldAPI)
