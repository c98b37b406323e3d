"""`outrider check`."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import Counting, Faulty, Masked, Match, OldAPI, Reusing, Stuck, Unseeded

import outrider
from outrider.api import check


class Outside(Counting):
    observation_space = spaces.Box(0, 2, (1,), np.float32)


class Misshapen(Counting):
    observation_space = spaces.Box(0, 9, (2,), np.float32)


class Miserly(Match):
    has_paid = False

    def outcome(self, action):
        reward, self.has_paid = float(not self.has_paid), True
        return reward, self.t == 8, False


@pytest.mark.parametrize(
    ("env", "level", "text"),
    [
        (Outside, "warning", "outside its space"),
        (Misshapen, "problem", "it has shape (1,), and the space has shape (2,)"),
        (lambda: Faulty("observation"), "problem", "non-finite observation"),
        (lambda: Faulty("reward"), "problem", "non-finite reward"),
        (Stuck, "problem", "no legal action"),
        (Unseeded, "warning", "seed is ignored"),
        (Reusing, "warning", "reuses its observation buffer"),
        (lambda: Counting(truncated=False), "warning", "--max-episode-steps"),
        (lambda: Match(offset=1e5), "warning", "observation has an extreme scale"),
        (lambda: Counting(reward=1e-7), "warning", "rewards have an extreme scale"),
        (lambda: Counting(reward=0), "warning", "--bonus rnd"),
        (Miserly, "warning", "reward on only 1 of"),
        ("MiniGrid-KeyCorridorS6R3-v0", "warning", "the preset already has --bonus count"),
    ],
)
def test_check_finds(env, level, text):
    findings = check(env)
    assert any(each.level == level and text in each.text for each in findings), findings


@pytest.mark.parametrize("env", [Match, Masked, "CartPole-v1", "Taxi-v4", "Blackjack-v1"])
def test_check_passes_a_sound_environment(env):
    findings = check(env)
    assert {each.level for each in findings} == {"ok"}, findings
    assert any("steps a second" in each.text for each in findings)


def test_check_names_the_old_api():
    with pytest.raises(outrider.UsageError, match="old Gym API"):
        check(OldAPI)
