"""Each bonus against its formula."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ONE_GAE, batches_of, experience_of, plan, rows, train, trainer_for
from toys import Counting, Match, Sprite, Toy

import outrider


def rnd_errors(bonus, frames):
    """The plain way: whiten and clip each frame, and compare the two networks."""
    moments = bonus.whiteners[0].normalizer.moments
    std = np.maximum(moments.std, 1e-8 + 1e-6 * np.abs(moments.mean))
    inputs = torch.tensor(((frames.numpy() - moments.mean) / std).clip(-5, 5)).float()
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


class Pacing(Counting):
    """Shows 0, 1, 0, 1, 2, 1 in each episode."""

    def observe(self):
        return np.array([[0, 1, 0, 1, 2, 1][self.t]], np.float32)


def test_count_by_hand_across_rollouts_and_episodes():
    with trainer_for(Pacing, bonus="count", num_envs=2, num_steps=3) as trainer:
        after, visits = [1, 0, 1, 2, 1, 1, 0, 1, 2], np.array([1, 2, 2, 1, 3, 1, 2, 2, 1])
        for part in (slice(0, 3), slice(3, 6), slice(6, 9)):
            _, scores = scored(trainer)
            errors = rnd_errors(trainer.bonuses[0], torch.tensor([[0.0], [1], [2]]))
            expected = np.linalg.norm(errors, axis=1)[after] / np.sqrt(visits)
            np.testing.assert_allclose(scores.T, [expected[part]] * 2, rtol=1e-4)


class Dot(Counting):
    """One faint pixel, in the patch that `places` gives. The sixth step lights another room."""

    observation_space = spaces.Box(0, 255, (84, 84, 1), np.uint8)
    places = (0, 1, 0, 1, 0, 0, 0)

    def observe(self):
        picture = np.full((84, 84, 1), 200 * (self.t == 6), np.uint8)
        picture[60:] = 255
        picture[0, 4 * self.places[self.t]] += 1
        return picture

    def outcome(self, action):
        return float(self.t == 4), self.t == 6, False


def test_patches_by_hand_across_rollouts_and_episodes():
    with trainer_for(Dot, bonus="patches", num_envs=1, num_steps=4) as trainer:
        scores = np.concatenate([scored(trainer)[1] for _ in range(3)]).ravel()
        assert trainer.bonuses[0].metrics() == {"scenes": 2}
    # A move is two events: one patch goes dark, and another lights up. The third move repeats the
    # first, and is counted but not paid. The fourth repeats the second, but with a reward, so it is
    # new again. Standing still is no event, and a whole new picture is paid as eight.
    paid = np.array([2, 2, 0, 2, 0, 8] * 2)
    counts = np.array([1, 1, 2, 1, 0, 1, 3, 2, 4, 2, 0, 2])
    np.testing.assert_allclose(scores, paid / np.sqrt(counts + 10), rtol=1e-6)


def test_a_lost_life_renews_what_patches_pays_for_and_keeps_the_level():
    with trainer_for(Dot, bonus="patches", num_envs=1, num_steps=5) as trainer:
        rollout = trainer.collector.collect()
        rollout.terminated[[1, 3]] = True  # and no episode starts
        scores = trainer.streams["bonus"].source(rollout)
        assert trainer.bonuses[0].levels.tolist() == [1]
    assert scores[2, 0] == pytest.approx(2 / np.sqrt(2 + 10))


@pytest.mark.parametrize(
    ("settings", "weight"),
    [({}, 0.5), ({"workers": 2}, 0), ({"self_imitation": 0}, 0), ({"bonus": "rnd"}, 0)],
)
def test_patches_brings_self_imitation_where_that_can_run(settings, weight):
    assert plan("ALE/Venture-v5", **settings).config.imitation_weight == weight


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


def test_a_bonus_is_logged_and_stays_out_of_the_score():
    run = train(Counting, bonus={"name": "count", "centered": True})
    row = rows(run)[-1]
    assert row["episode/return_mean"] == 5
    assert row["bonus/raw_mean"] > 0
    assert row["bonus/scaled_mean"] == pytest.approx(0, abs=1e-9)
    assert row["bonus/scaled_std"] == pytest.approx(row["bonus/raw_std"] / row["bonus/unit"])
    assert {"bonus/loss", "bonus/observation_std", "bonus/explained_variance"} <= row.keys()


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Match, {"name": "count", "scaling": "sign"}, "always 1"),
        (Match, {"name": "patches"}, "needs an image"),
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
