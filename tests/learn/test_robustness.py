"""Outliers, constant inputs, rare outcomes and long horizons, under the default settings."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import rows, train, trainer_for
from toys import Counting, Match, Toy

import outrider
from outrider.learn.discount import TwoHorizons
from outrider.learn.outliers import CLIP, OutlierClip
from outrider.nets.normalizer import RobustNormalizer
from outrider.system.communicator import SINGLE_PROCESS


def fitted(*batches):
    normalizer = RobustNormalizer(batches[0].shape[1:], clip=10)
    for batch in map(torch.tensor, batches):
        normalizer.update([normalizer.measure(batch.float(), torch.ones(len(batch)))])
    return lambda *values: normalizer(torch.tensor([values])).numpy()[0]


@pytest.mark.parametrize("at", [0, 3])
def test_a_wild_reading_does_not_flatten_the_others(at):
    batches = np.random.default_rng(0).normal(size=(5, 500, 1))
    batches[at, 7] = 1e6
    assert fitted(*batches)(1.0) == pytest.approx(1, abs=0.15)


def test_a_lasting_change_of_scale_is_followed():
    batches = np.random.default_rng(0).normal(size=(4, 500, 1)) * [[[1]], [[1]], [[1e3]], [[1e3]]]
    assert fitted(*batches)(1e3) == pytest.approx(2**0.5, abs=0.15)


def test_a_constant_input_is_not_magnified():
    normalize = fitted(np.tile([0, 1, 9.81], (100, 1)))
    assert abs(normalize(0.001, 1.001, 9.811)).max() < 0.002


def test_a_wild_reward_is_clipped_until_it_proves_to_be_the_tasks():
    clip, done = OutlierClip(), np.ones((20, 1), bool)
    usual, large, wild = (np.array([[1.0]] * 19 + [[last]]) for last in (1, -2000, -1e9))
    assert clip(wild, done, SINGLE_PROCESS).min() == -CLIP
    assert (clip(large, done, SINGLE_PROCESS) == large).all()
    assert (clip(usual, done, SINGLE_PROCESS) == usual).all()
    always = [clip(wild[-1:], done[-1:], SINGLE_PROCESS).item() for _ in range(10)]
    assert always[0] == -CLIP * 2000 and always[-1] == -1e9


@pytest.mark.parametrize(("every", "is_kept"), [(1000, True), (10_000, False)])
def test_a_huge_penalty_in_short_episodes_is_the_tasks_if_it_is_not_too_rare(every, is_kept):
    rewards, done, clip = np.ones((every, 1)), np.arange(every)[:, None] % 10 == 0, OutlierClip()
    rewards[5] = -1e6
    assert ([clip(rewards, done, SINGLE_PROCESS).min() for _ in range(12)][-1] == -1e6) == is_kept


def test_a_first_reward_is_no_outlier_among_rounding_errors():
    rewards, done, clip = np.full((20, 1), 1e-30), np.ones((20, 1), bool), OutlierClip()
    clip(rewards, done, SINGLE_PROCESS)
    rewards[5] = 1
    assert clip(rewards, done, SINGLE_PROCESS).max() == 1


def test_a_clipped_reward_is_counted_and_announced_once():
    class Glitching(Counting):
        def outcome(self, action):
            reward, *ends = super().outcome(action)
            return reward - 1e9 * (self.np_random.random() < 0.02), *ends

    run = train(Glitching, total_steps=256)
    assert sum(row["reward/outliers"] for row in rows(run)) > 1
    assert (run.dir / "console.log").read_text().count("If it is no glitch") == 1


@pytest.mark.parametrize(("long", "gamma"), [(1, 0.999), (1.55 * 2**0.5, 0.9945), (9, 0.99)])
def test_the_long_horizon_counts_while_it_adds_no_noise(long, gamma):
    horizons, signs = TwoHorizons(), np.array([[-1.0, 1]])
    horizons.observe(signs, signs, long * signs, SINGLE_PROCESS)
    assert horizons.gamma == pytest.approx(gamma)


def test_each_horizon_has_its_own_returns():
    settings = {"reward.scaling": "none", "reward.value_lambda": 1, "rollout.warmup_steps": 0}
    with trainer_for(lambda: Counting(16, True, False), **settings) as trainer:
        rollout = trainer.collector.collect()
        returns = trainer.estimator.estimate(rollout, rollout.rewards[..., None]).returns
    np.testing.assert_allclose(returns[0, 0], [(1 - g**16) / (1 - g) for g in (0.99, 0.999)], 1e-5)


@pytest.mark.parametrize(
    ("length", "is_cut", "gamma"), [(200, 1, 0.995), (20, 1, 0.99), (20, 0, 0.999)]
)
def test_the_horizon_stays_within_a_time_limit(length, is_cut, gamma):
    run = train(lambda: Counting(length, not is_cut, is_cut, reward=0), total_steps=1024)
    assert rows(run)[-1]["train/gamma"] == pytest.approx(gamma)


def test_the_policy_stays_as_it_is_until_a_reward_comes():
    run = train(lambda: Counting(reward=0), bonus="none")
    entropies = [row["train/entropy"] for row in rows(run)]
    assert entropies == pytest.approx([np.log(2)] * 3, abs=1e-3)


def test_the_discount_is_logged_unless_it_is_given():
    assert all(0.99 <= row["train/gamma"] <= 0.999 for row in rows(train(Match)))
    assert "train/gamma" not in rows(train(Match, "given", gamma=0.9))[0]


class Gamble(Toy):
    """Action 1 pays `usual`, and once in 400 times also `rare`."""

    def __init__(self, usual, rare):
        self.usual, self.rare = usual, rare

    def observe(self):
        return np.ones(1, np.float32)

    def outcome(self, action):
        return action * (self.usual + self.rare * (self.np_random.random() < 1 / 400)), True, False


class Savings(Toy):
    """The first action takes 1 now, or 2 after 120 steps."""

    observation_space = spaces.Box(0, 1, (2,))

    def begin(self):
        self.saved = 0

    def observe(self):
        return np.float32([self.t / 120, self.saved])

    def outcome(self, action):
        self.saved = action if self.t == 1 else self.saved
        now, later = (self.t == 1) * (1.0 - action), (self.t == 120) * 2.0 * self.saved
        return now + later, self.t == 120, False


def chance_of_action_1(env, steps, observation, seed=0):
    settings = {"threads": 1, "eval_every": 0, "quiet": True, "seed": seed}
    run = outrider.train(env, total_steps=steps, run_dir=f"run{seed}", **settings)
    return outrider.load(run).predict(np.tile(observation, (500, 1)))[0].mean()


@pytest.mark.parametrize(("usual", "rare"), [(1, -2000), (1, -100), (-1, 2000), (-1, 100)])
def test_a_rare_outcome_counts_by_its_expected_value(usual, rare):
    chances = [chance_of_action_1(lambda: Gamble(usual, rare), 30_000, [1], s) for s in range(3)]
    assert abs(np.median(chances) - (usual + rare / 400 > 0)) < 0.25


def test_a_late_reward_is_worth_waiting_for():
    assert chance_of_action_1(Savings, 60_000, [0, 0]) > 0.8
