"""Kept episodes and self-imitation."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_run, experience_of, rows, saved, summary, train, trainer_for
from toys import Aim, Counting, Masked, Recall, Toy
from vectors import Ladders, TorchLadders

import outrider
from outrider.errors import UsageError
from outrider.learn.losses import self_imitation


class Numbered(Toy):
    """Episode n shows 100·n + t, lasts five steps, and pays `pays(n)` on its third."""

    def __init__(self, pays=lambda n: 1.0):
        self.pays, self.n = pays, 0

    def begin(self):
        self.n = int(self.np_random.integers(1, 1000))

    def observe(self):
        return np.array([100 * self.n + self.t], np.float32)

    def outcome(self, action):
        return self.pays(self.n) * (self.t == 3), self.t == 5, False


class Mixed(Aim):
    action_space = spaces.Dict(aim=Aim.action_space, keys=spaces.MultiDiscrete([2, 3]))

    def outcome(self, action):
        return super().outcome(action["aim"])


def kept_after(env, rollouts, **settings):
    with trainer_for(env, self_imitation=1, gamma=0.5, **settings) as trainer:
        for _ in range(rollouts):
            trainer.imitation.buffer.add(trainer.collector.collect())
        return trainer.imitation.buffer


def test_the_loss_by_hand():
    log_probs = torch.tensor([-1.0, -2.0, -3.0, -4.0], requires_grad=True)
    values = torch.tensor([0.5, 2.0, 0.0, 0.0], requires_grad=True)
    returns, shares = torch.tensor([1.0, 1.0, 9.0, 1.0]), torch.tensor([0.5, 0.25, 0.25, 0.0])
    policy_loss, value_loss = self_imitation(log_probs, values, returns, shares)
    assert policy_loss.item() == 0.5 * 0.5 * 1 + 0.25 * 1 * 3  # the second is worse, the third cut
    assert torch.autograd.grad(policy_loss, values, allow_unused=True) == (None,)
    assert torch.autograd.grad(value_loss, values)[0].tolist() == [-0.25, 0, -0.25, 0]


def test_the_steps_up_to_the_last_reward_are_kept_across_rollouts():
    kept = kept_after(Numbered, 5, num_envs=2, num_steps=3)
    assert len(kept.own) == 2 * 3
    for each in kept.own:
        assert (each.frames["observation"].ravel() % 100).tolist() == [0, 1, 2]
        assert each.returns.tolist() == [0.25, 0.5, 1]


def test_episodes_without_reward_are_not_kept():
    assert kept_after(lambda: Numbered(lambda n: 0.0), 2).own == []


def test_an_episode_cut_short_goes_on_losing_but_not_gaining():
    losing, gaining = (kept_after(lambda r=r: Counting(2, reward=r), 1).own[0] for r in (-1, 1))
    assert (losing.returns.tolist(), gaining.returns.tolist()) == ([-2, -2], [1.5, 1])


def test_the_store_is_bounded_and_holds_the_best_and_the_newest():
    everything = kept_after(lambda: Numbered(float), 6).own
    kept = kept_after(lambda: Numbered(float), 6, imitation={"steps": 12}).own
    scores, held = ([each.rewards.sum() for each in own] for own in (everything, kept))
    assert len(scores) > 50
    assert sorted(held) == sorted(sorted(scores)[-2:] + scores[-2:])


def test_an_endless_episode_is_kept_in_parts_within_the_memory():
    kept = kept_after(lambda: Counting(10**6), 20, imitation={"megabytes": 0.002})
    assert 0 < sum(map(len, kept.own)) <= kept.room < 100
    assert max(map(len, kept.unfinished.values())) <= kept.window
    assert all(np.diff(each.frames["observation"].ravel()).max() == 1 for each in kept.own)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Masked, {}),
        (Mixed, {"policy": {"squash": True}}),
        (Recall, {"memory": "lstm", "network": {"sequence_length": 2}}),
        (Masked, {"frame_stack": 3}),
        (Recall, {"memory": "gru", "algo": "vpg"}),
        ("ALE/Asterix-v5", {"num_envs": 1, "num_steps": 100, "max_episode_steps": 100}),
    ],
)
def test_a_lesson_shows_the_network_what_it_acted_on(env, settings):
    """With its masks, its stacked frames, and its memory rebuilt."""
    with trainer_for(env, self_imitation=1, **settings) as trainer:
        for weights in trainer.network.policy_head.parameters():
            weights.data.normal_(std=0.05, generator=torch.Generator().manual_seed(0))
        rollout, imitation = experience_of(trainer).rollout, trainer.imitation
        imitation.buffer.add(rollout)
        lesson = imitation.sample([imitation.buffer.own])
        outputs, real = trainer.network.forward(lesson.inputs), lesson.weights > 0
    now = torch.stack([outputs.policy.log_prob(lesson.actions), outputs.values[:, 0]], 1)[real]
    then = torch.stack([rollout.log_probs.ravel(), rollout.values[..., 0].ravel()], 1)
    assert lesson.weights.sum() == pytest.approx(1)
    assert (now[:, None] - then).abs().amax(-1).amin(-1).max() < 1e-4


def test_it_holds_on_to_a_rare_success_that_ppo_is_slow_to_use():
    """Both first open the lock at the same step, by chance."""
    settings = {"env_kwargs": {"links": 11}, "seed": 4, "num_envs": 16, "num_steps": 32}
    settings |= {"bonus": "none", "callback": lambda metrics: metrics["step"] < 6656}
    plain, imitating = (
        train("outrider/DeepChain-v0", f"run-{x}", self_imitation=x, total_steps=30_000, **settings)
        for x in (0, 0.5)
    )
    rates = [outrider.evaluate(run, 100)["success_rate"] for run in (plain, imitating)]
    assert rates[1] > rates[0] + 0.2


def test_a_resume_is_exact():
    settings = {"self_imitation": 1, "memory": "gru", "total_steps": 384, "bonus": "count"}
    whole = train(Recall, "whole", **settings)
    train(Recall, "parts", callback=lambda metrics: metrics["step"] < 128, **settings)
    assert_same_run(whole, outrider.resume("parts", quiet=True))
    assert rows(whole)[-1]["imitation/own_steps"] > 0
    assert not summary(whole)["used_restores"]
    assert not summary(whole)["used_demonstrations"]


@pytest.mark.parametrize("vector", [Ladders, TorchLadders])
def test_a_vector_is_kept_as_single_environments_are(vector):
    own = saved(train(vector, self_imitation=1))["trainer"]["imitation"]["kept"]["own"]
    times = np.concatenate([np.arange(length) for length in own["lengths"]])
    assert own["frames"]["observation"][:, 0].tolist() == times.tolist()
    assert own["rewards"].tolist() == (times + 1 + 10 * own["actions"][:, 0]).tolist()


def test_a_vector_that_idles_is_refused():
    with pytest.raises(UsageError, match="needs unbroken episodes"):
        train(lambda: Ladders(mode="NextStep"), self_imitation=1)


def test_kernels_and_torch_share_the_weights_and_the_optimiser():
    one, other = (
        saved(train(Masked, f"run-{on}", self_imitation=1, speed={"kernels": on}))["trainer"]
        for on in (True, False)
    )
    assert one["optimizers"]["network"]["steps"] == other["optimizers"]["network"]["steps"]
    for name, weights in one["network"].items():
        if name.endswith("weight"):
            torch.testing.assert_close(weights, other["network"][name], atol=2e-4, rtol=0)


def test_it_is_off_by_default():
    assert not any(key.startswith(("imitation/", "scout/")) for key in rows(train(Recall))[-1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"self_imitation": 1, "workers": 2}, "--self-imitation keeps its episodes in one process"),
        ({"self_imitation": 1, "worker_mode": "async"}, "--worker-mode sync"),
        ({"imitation": {"steps": 5}}, "needs --self-imitation"),
        ({"self_imitation": 0, "scout": 10}, "--scout teaches by self-imitation"),
        ({"self_imitation": -1}, "imitation.weight cannot be -1"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(UsageError, match=message):
        train(Recall, **settings)
