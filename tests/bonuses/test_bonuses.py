"""Each bonus against its formula."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ONE_GAE, batches_of, experience_of, rows, train, trainer_for
from toys import Counting, Match, Phases, Sprite, Toy

import outrider
from outrider.envs.calls import EnvCall
from outrider.explore.bonuses.snd import vicreg


def rnd_errors(bonus, frames, clip=5):
    """The plain way: whiten and clip each frame, and compare the two networks."""
    moments = bonus.whiteners[0].normalizer.moments
    std = np.maximum(moments.std, 1e-8 + 1e-6 * np.abs(moments.mean))
    inputs = torch.tensor(((frames.numpy() - moments.mean) / std).clip(-clip, clip)).float()
    with torch.no_grad():
        return (bonus.predictor([inputs]) - bonus.target([inputs])).numpy()


def scored(trainer):
    rollout = trainer.collector.collect()
    return rollout, trainer.streams["bonus"].source(rollout)


def test_rnd_scores_the_newest_frame_of_the_next_observation():
    settings = {"num_envs": 2, "rollout": {"warmup_steps": 8}, "max_episode_steps": 7}
    with trainer_for("ALE/Pong-v5", bonus="rnd", **settings) as trainer:
        rollout, scores = scored(trainer)
        errors = rnd_errors(trainer.bonuses[0], rollout.next_observations()["observation"][:, -1:])
    assert rollout.ended.any()
    assert errors.shape == (32, 512)
    np.testing.assert_allclose(scores.ravel(), np.square(errors).mean(1), rtol=1e-3)


def test_rnd_scores_the_true_final_observation():
    with trainer_for(lambda: Counting(3), bonus="rnd", num_envs=1, num_steps=5) as trainer:
        _, scores = scored(trainer)
        errors = rnd_errors(trainer.bonuses[0], torch.tensor([[1.0], [2], [3], [1], [2]]))
    np.testing.assert_allclose(scores.ravel(), np.square(errors).mean(1), rtol=1e-4)


def test_rnd_clips_its_input_where_it_is_told_to():
    settings = {"num_envs": 1, "num_steps": 3, "bonus.input_clip": 0.5}
    with trainer_for(lambda: Counting(3), bonus="rnd", **settings) as trainer:
        _, scores = scored(trainer)
        frames = torch.tensor([[1.0], [2], [3]])
        narrow, wide = (rnd_errors(trainer.bonuses[0], frames, clip) for clip in (0.5, 5))
    np.testing.assert_allclose(scores.ravel(), np.square(narrow).mean(1), rtol=1e-4)
    assert not np.allclose(narrow, wide)


class Pacing(Counting):
    """Shows 0, 1, 0, 1, 2, 1 in each episode."""

    def observe(self):
        return np.array([[0, 1, 0, 1, 2, 1][self.t]], np.float32)


@pytest.mark.parametrize("name", ["count", "noveld"])
def test_episodic_bonuses_by_hand_across_rollouts_and_episodes(name):
    with trainer_for(Pacing, bonus=name, num_envs=2, num_steps=3) as trainer:
        before, after = [0, 1, 0, 1, 2, 0, 1, 0, 1], [1, 0, 1, 2, 1, 1, 0, 1, 2]
        visits = np.array([1, 2, 2, 1, 3, 1, 2, 2, 1])
        for part in (slice(0, 3), slice(3, 6), slice(6, 9)):
            _, scores = scored(trainer)
            errors = rnd_errors(trainer.bonuses[0], torch.tensor([[0.0], [1], [2]]))
            n = np.linalg.norm(errors, axis=1)
            if name == "count":
                expected = n[after] / np.sqrt(visits)
            else:
                expected = np.maximum(n[after] - 0.5 * n[before], 0) * (visits == 1)
            np.testing.assert_allclose(scores.T, [expected[part]] * 2, rtol=1e-4)


class Doors(Toy):
    """A scripted grid: each state lists its cells that are not empty."""

    observation_space, action_space = spaces.Box(0, 255, (3, 3, 3), np.uint8), spaces.Discrete(2)
    shut, ajar, blue, ball, unseen = (4, 0, 1), (4, 0, 0), (4, 2, 1), (6, 1, 0), (0, 0, 0)
    script = (
        {0: shut, 1: unseen, 2: unseen},
        {0: ajar, 1: ball},  # opened. What comes into sight is no change
        {0: shut, 1: unseen, 2: unseen},  # closed, which is another kind
        {0: shut, 1: unseen, 2: unseen},  # nothing
        {4: shut, 5: blue},  # three cells differ, so the view has moved
        {4: ajar, 5: blue},  # opened again, in another place
        {4: ajar, 5: (4, 2, 0)},  # a door of another colour
    )

    def reset(self, **_):
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), 0.0, False, self.t == 6, {}

    def observe(self):
        cells = [self.script[self.t].get(place, (1, 0, 0)) for place in range(9)]
        return np.array(cells, np.uint8).reshape(3, 3, 3)


def test_changes_of_a_grid_by_hand_across_rollouts_and_episodes():
    settings = {"num_envs": 2, "num_steps": 4, "env.image_layout": "grid", "bonus.changes": 10}
    kinds = np.tile(["open", "close", "", "", "open", "open blue"], 2)
    repeats, visits = np.tile([1, 1, 1, 1, 2, 1], 2), np.tile([1, 2, 3, 1, 1, 1], 2)
    with trainer_for(Doors, bonus="count", **settings) as trainer:
        for part in (slice(0, 4), slice(4, 8), slice(8, 12)):
            rollout, scores = scored(trainer)
            with torch.no_grad():
                n = trainer.bonuses[0].error_norms(rollout)[rollout.next_stacks[..., -1]]
            made = [kind for kind in kinds[: part.stop] if kind]
            usual = len(made) / len(set(made))
            rarity = [(usual / made.count(kind)) ** 0.5 if kind else 0 for kind in kinds[part]]
            expected = visits[part] ** -0.5 + 10 * np.array(rarity) / repeats[part] ** 2
            np.testing.assert_allclose((scores / n).T, [expected] * 2, rtol=1e-5)


def test_warm_up_seeds_the_statistics_and_counts_in_nothing():
    with trainer_for(Counting, bonus="rnd", rollout={"warmup_steps": 10}) as trainer:
        moments = trainer.bonuses[0].whiteners[0].normalizer.moments
        # Each of four environments shows 0 to 5 twice.
        assert (moments.count, moments.mean, trainer.collector.step) == (48, 2.5, 0)
    run = train(Counting, bonus="rnd", total_steps=64)
    assert [row["step"] for row in rows(run, "episodes")] == [20] * 4 + [40] * 4 + [60] * 4
    assert "Warm-up" in (run.dir / "console.log").read_text()


def test_the_predictor_trains_on_its_share_and_the_target_never():
    with trainer_for(Sprite, bonus={"name": "rnd", "share": 0.25}, minibatch_size=16) as trainer:
        (bonus,) = trainer.bonuses
        shares = batches_of(trainer, experience_of(trainer), phase=1)
        assert [len(each.numbers) for each in shares] == [4] * 4
        target = [each.clone() for each in bonus.target.parameters()]
        losses = [trainer.update(0, 1).metrics["bonus/loss"] for _ in range(3)]
    assert losses[-1] < 0.8 * losses[0]
    assert all(map(torch.equal, target, bonus.target.parameters()))


def test_the_advantage_is_the_weighted_sum_of_the_streams():
    settings = {"reward": {"weight": 2}, "bonus": {"name": "rnd", "weight": 1}}
    with trainer_for(Match, ppo={"advantages": "none"}, **ONE_GAE, **settings) as trainer:
        experience = experience_of(trainer)
    task, bonus = np.moveaxis(experience.returns - experience.values, -1, 0)
    np.testing.assert_allclose(experience.advantages, 2 * task + bonus, atol=1e-6)


@pytest.mark.parametrize(("daring", "reward"), [(True, 1.0), (True, -1.0), (False, 1.0)])
def test_a_daring_bonus_outlasts_a_termination_as_far_as_the_task_has_lately_paid(daring, reward):
    bonus = {"name": "rnd", "episodic": True, "daring": daring, "gamma": 0.9}
    settings = {"bonus": bonus, "reward": {"gae_lambda": 0}, **ONE_GAE}
    with trainer_for(lambda: Phases(5, True, False, reward), **settings) as trainer:
        for rollouts in range(1, 17):
            each = experience_of(trainer)
            t = each.rollout.terminated[:, 0].argmax()
            share = min(1, 2 * (1 - 0.95**rollouts)) if daring and reward > 0 else 0
            to_come = 0.9 * each.values[t + 1] * [0, share]
            np.testing.assert_allclose(each.returns[t], each.rewards[t] + to_come, atol=1e-5)
        trainer.collector.envs.call(EnvCall("set", "reward", (0.0,)))
        for _ in range(60):
            experience_of(trainer)
        assert trainer.streams["bonus"].terminal_bootstrap < 0.06


def test_a_bonus_is_logged_and_stays_out_of_the_score():
    run = train(Counting, bonus={"name": "count", "centered": True})
    row = rows(run)[-1]
    assert row["episode/return_mean"] == 5
    assert row["bonus/raw_mean"] > 0
    assert row["bonus/scaled_mean"] == pytest.approx(0, abs=1e-9)
    assert row["bonus/scaled_std"] == pytest.approx(row["bonus/raw_std"] / row["bonus/unit"])
    assert {"bonus/loss", "bonus/observation_std", "bonus/explained_variance"} <= row.keys()


def features_of(bonus, values):
    with torch.no_grad():
        observations = bonus.statistics({"observation": torch.tensor(values)[:, None].float()})
        return bonus.embedding(observations)


def test_e3b_by_hand_across_rollouts_and_episodes():
    shown, seen = itertools.cycle([1, 0, 1, 2, 1]), []
    with trainer_for(Pacing, bonus="e3b", num_envs=2, num_steps=3) as trainer:
        for _ in range(3):
            rollout, scores = scored(trainer)
            features = features_of(trainer.bonuses[0], [0, 1, 2]).double().numpy()
            for is_start, score in zip(rollout.starts, scores, strict=False):
                seen, new = [features[0]] if is_start[0] else seen, features[next(shown)]
                covariance = 0.1 * np.eye(32) + sum(np.outer(each, each) for each in seen)
                np.testing.assert_allclose(score, new @ np.linalg.solve(covariance, new), rtol=1e-3)
                seen.append(new)


def test_vicreg_by_hand():
    one, other = torch.tensor([[0.0, 0], [1, 2]]), torch.tensor([[0.0, 1], [0, 1]])
    # `one` has variances 0.5 and 2, and a covariance of 1. `other` has none.
    hinges = (1 - 0.5001**0.5) / 2 + (1 - 0.0001**0.5)
    assert vicreg(one, other).item() == pytest.approx(3 / 4 + hinges / 2 + (2 / 2) / 25)


def test_snds_target_learns_from_vicreg_alone():
    with trainer_for(Pacing, bonus="snd", num_envs=1, num_steps=5) as trainer:
        (rollout, scores), (bonus,) = scored(trainer), trainer.bonuses
        before, after = (
            bonus.target(bonus._whiten({"observation": torch.tensor(values)[:, None]}))
            for values in ([0.0, 1, 0, 1, 2], [1.0, 0, 1, 2, 1])
        )
        loss, own = bonus.loss(rollout, np.arange(5)), vicreg(before, after)
        assert loss.item() == pytest.approx(scores.mean() + own.item(), rel=1e-4)
        weights = [*bonus.target.parameters()]
        torch.testing.assert_close(*(torch.autograd.grad(each, weights) for each in (loss, own)))


class Flicker(Toy):
    """Shows the last action, beside a number that no action changes."""

    observation_space = spaces.Box(0, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def begin(self):
        self.last = 0

    def observe(self):
        return np.array([self.last, self.np_random.random()], np.float32)

    def outcome(self, action):
        self.last = action
        return 0.0, self.t == 8, False


def test_features_learn_what_actions_change():
    def moves(bonus):
        """How far φ moves with the action, over how far it moves with the noise."""
        corners = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
        with torch.no_grad():
            features = bonus.embedding(bonus.statistics({"observation": corners})).view(2, 2, -1)
        return features.diff(dim=0).norm() / features.diff(dim=1).norm()

    with trainer_for(Flicker, bonus={"name": "e3b", "share": 1}) as trainer:
        before = moves(trainer.bonuses[0])
        for _ in range(5):
            trainer.update(0, 1)
        assert moves(trainer.bonuses[0]) > 4 * before


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Match, {"name": "count", "scaling": "sign"}, "always 1"),
        ("MiniGrid-Fetch-5x5-N2-v0", {"observation_keys": ["image", "mission"]}, "Remove mission"),
    ],
)
def test_a_useless_setting_is_refused(env, settings, words):
    with pytest.raises(outrider.UsageError, match=words):
        train(env, bonus=settings)
    train(env, total_steps=64)  # the directory is still free


class Barren(Toy):
    def outcome(self, action):
        return 0.0, self.t >= 8, False


def test_a_reward_that_never_comes_does_not_crowd_out_the_policys_gradient():
    def late_norm(run, limit):
        random_critic = {"reward.max_value_gain": limit, "ppo.advantages": "minibatch"}
        train(Barren, run, bonus="rnd", total_steps=7680, **random_critic)
        return np.median([row["train/grad_norm"] for row in rows(run)[-20:]])

    assert late_norm("limited", 4) < 2
    assert late_norm("unlimited", "none") > 20
