"""Faults that are common in published trainers. `make faults` puts each in, to see a test fail."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import batches_of, envs_of, experience_of, rows, train, trainer_for
from injecting import FAULTS, ROOT
from toys import Aim, Counting, Forever, Masked, Match, Noise, Phases, Recall, Sprite, Toy

import outrider
from outrider.learn.streams import Stream, task_reward
from outrider.settings.learning import StreamSettings

FITTING = {"total_steps": 6400, "learning_rate": 3e-3, "epochs": 4}


@pytest.fixture(autouse=True, params=["in_kernels", "in_torch"])
def path(request, monkeypatch):
    """Each fault must be caught on both paths."""
    if request.param == "in_torch":
        monkeypatch.setattr("outrider.fast.choice.obstacle_to_kernels", lambda *_: "this test")
    return request.param


class Constant(outrider.Bonus):
    def score(self, rollout):
        return torch.ones(rollout.shape)


def test_a_time_limit_is_not_death():
    run = train(Forever, gamma=0.9, **FITTING)
    assert outrider.load(run).value(np.ones(1, np.float32)) == pytest.approx(10, abs=0.2)


def test_a_cut_bootstraps_from_the_final_observation_unless_it_also_terminated():
    for terminated in (False, True):
        settings = {"gamma": 0.9, "reward": {"scaling": "none"}}
        with trainer_for(lambda: Phases(5, terminated), **settings) as trainer:  # noqa: B023
            experience = experience_of(trainer)
            final = values_of(trainer, torch.eye(8)[5:6])[0, 0]
        expected = 1 if terminated else 1 + 0.9 * final
        np.testing.assert_allclose(experience.returns[4, :, 0], expected, atol=1e-5)


def values_of(trainer, observations):
    count = len(observations)
    starts, carry = torch.zeros(count, dtype=bool), torch.zeros(count, 0)
    noise = [torch.zeros(count, 2)]
    with torch.no_grad():
        return trainer.network.decide(
            {"observation": observations}, starts, carry, noise
        ).values.numpy()


@pytest.mark.parametrize("terminated", [False, True])
def test_a_non_episodic_stream_goes_on_into_the_next_episode(terminated):
    bonus = {"name": Constant, "scaling": "none", "gamma": 0.99}
    settings = {"bonus": bonus, "num_steps": 64, "num_envs": 1, "reward": {"value_lambda": 1}}
    with trainer_for(lambda: Phases(4, terminated), learning_rate=3e-3, **settings) as trainer:
        first = values_of(trainer, torch.eye(8)[:1])[0, 1]  # before PopArt rounds the weights anew
        experience = experience_of(trainer)
        np.testing.assert_allclose(experience.returns[-1, :, 1], 1 + 0.99 * first, atol=1e-5)
        for progress in np.linspace(0, 1, 80):  # the learning rate falls, so the values settle
            trainer.update(progress, 1)
        np.testing.assert_allclose(values_of(trainer, torch.eye(8)[:4])[:, 1], 100, atol=2)


@pytest.mark.parametrize("processes", [0, 2])
def test_the_reset_is_no_transition(processes):
    with envs_of(lambda: Counting(3), 2, processes=processes) as envs:
        seen = []
        for _ in range(7):
            before = envs.observations["observation"][1, 0]
            step, _ = envs.step(np.zeros((2, 1), np.float32))
            seen.append((before, (step.final_obs or step.observations)["observation"][1, 0]))
    assert seen == [(0, 1), (1, 2), (2, 3), (0, 1), (1, 2), (2, 3), (0, 1)]


@pytest.mark.parametrize("backend", ["envpool", "gymnasium"])
def test_every_transition_obeys_the_physics(backend):
    with trainer_for("CartPole-v1", backend=backend, num_steps=100) as trainer:
        rollout = trainer.collector.collect()
        before, after = rollout.observations(), rollout.next_observations()
    assert len(rollout.episodes) > 5
    position, velocity = before["observation"][:, :2].T
    torch.testing.assert_close(after["observation"][:, 0], position + 0.02 * velocity)
    assert (rollout.rewards == 1).all()


def test_the_return_filter_runs_along_time():
    class Rollout:
        starts, ended = np.zeros((3, 3), bool), np.zeros((2, 3), bool)

    def scaled(rewards):
        stream = Stream("bonus", task_reward, StreamSettings(gamma=0.5, scaling="running"), False)
        Rollout.rewards = rewards
        return [stream.score(Rollout)[0] for _ in range(2)]

    rewards = np.array([[1.0, 0, 4], [2, 8, 0]])
    sums = [[1, 0, 4], [2.5, 8, 2], [2.25, 4, 5], [3.125, 10, 2.5]]
    first, second = scaled(rewards)
    np.testing.assert_allclose(first, rewards / np.std(sums[:2]))
    np.testing.assert_allclose(second, rewards / np.std(sums))
    np.testing.assert_allclose(scaled(rewards[:, [2, 0, 1]])[1], second[:, [2, 0, 1]])


def test_the_predictor_trains_on_the_inputs_that_it_scored(path):
    with trainer_for(Sprite, bonus={"name": "rnd", "share": 1}, epochs=1) as trainer:
        (bonus,), seen = trainer.bonuses, {False: set(), True: set()}

        def note(_, inputs):
            assert inputs[0][0].abs().max() <= 5
            seen[torch.is_grad_enabled()] |= {each.numpy().tobytes() for each in inputs[0][0]}

        bonus.predictor.register_forward_pre_hook(note)
        metrics = trainer.update(0, 1).metrics
    assert path == "in_kernels" or (seen[True] and seen[True] <= seen[False])
    # One step on the whole rollout, so its loss is the mean of the very same errors.
    assert metrics["bonus/loss"] == pytest.approx(metrics["bonus/raw_mean"], rel=1e-5)


def test_the_predictor_trains_on_the_inputs_that_it_scored_without_pictures():
    with trainer_for(Noise, bonus={"name": "rnd", "share": 1}, epochs=1) as trainer:
        metrics = trainer.update(0, 1).metrics
    assert metrics["bonus/loss"] == pytest.approx(metrics["bonus/raw_mean"], rel=1e-5)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Masked, {}),
        (Masked, {"memory": "gru"}),
        (lambda: Masked("observation"), {"memory": "lstm", "network": {"sequence_length": 4}}),
        (Aim, {"policy": {"deviation": "gsde", "squash": True, "resample_every": 5}}),
        (Aim, {"policy": {"initial_std": 20}}),
        (Sprite, {"ppo": {"augmentation": "drac"}, "bonus": "count"}),
        (lambda: Match(offset=50), {"algo": "vpg"}),
        ("MiniGrid-Fetch-5x5-N2-v0", {"rollout": {"warmup_steps": 0}}),
    ],
)
def test_the_ratio_is_one_before_the_first_step(env, settings):
    with trainer_for(env, epochs=1, total_steps=1000, **settings) as trainer:
        for weights in trainer.network.policy_head.parameters():  # a new policy ignores its input
            weights.data *= 30 if weights.ndim == 2 and weights.abs().max() < 0.02 else 1
        for _ in range(3):  # one minibatch, so what is logged is from before its step
            assert trainer.update(0, 1).metrics["train/kl"] == pytest.approx(0, abs=1e-6)


def test_old_log_probabilities_are_those_of_the_sample_as_drawn():
    with trainer_for(Aim, policy={"initial_std": 5}, learning_rate=0.01) as trainer:
        experience = experience_of(trainer)
        (batch,) = batches_of(trainer, experience)
        with torch.no_grad():
            (gaussian,) = trainer.network.policy(batch.inputs).parts
        expected = torch.distributions.Normal(gaussian.mean, 5).log_prob(batch.actions)
        assert batch.actions.abs().max() > 3  # far outside the bounds
        torch.testing.assert_close(batch.log_probs, expected[:, 0])
        assert trainer.phases[0].run(experience)["train/kl"] > 1e-4
        (later,) = batches_of(trainer, experience)
        assert later.log_probs.sort().values.equal(batch.log_probs.sort().values)


def test_the_critic_is_fitted_to_lambda_returns():
    gamma, lam = 0.9, 0.8
    reward = {"gamma": gamma, "gae_lambda": lam, "value_lambda": "auto", "scaling": "none"}
    with trainer_for(Noise, reward=reward, num_envs=1, num_steps=40) as trainer:
        experience = experience_of(trainer)
        rollout = experience.rollout
        after = values_of(trainer, rollout.next_observations()["observation"])[:, 0]
        (batch,) = batches_of(trainer, experience)
    rewards, alive = rollout.rewards[:, 0], ~rollout.terminated[:, 0]

    def n_step(t, n):
        paid = sum(gamma**k * rewards[t + k] for k in range(n))
        return paid + gamma**n * after[t + n - 1] * alive[t + n - 1]

    expected = []
    for t in range(40):
        most = next((k + 1 for k in range(40 - t) if rollout.ended[t + k, 0]), 40 - t)
        shorter = sum((1 - lam) * lam ** (n - 1) * n_step(t, n) for n in range(1, most))
        expected.append(shorter + lam ** (most - 1) * n_step(t, most))
    assert rollout.terminated.any() and (rollout.ended & ~rollout.terminated).any()
    np.testing.assert_allclose(experience.returns[:, 0, 0], expected, atol=1e-4)
    np.testing.assert_allclose(np.sort(batch.returns[:, 0]), np.sort(expected), atol=1e-4)


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_memory_does_not_leak_across_episodes(memory):
    with trainer_for(Recall, memory=memory, num_steps=20) as trainer:
        rollout = trainer.collector.collect()
        cues = rollout.observations()["observation"].view(4, 5, 4, 3)[:, 0].argmax(-1)
    values = rollout.values[..., 0].view(4, 5, 4).transpose(1, 2)  # episode, environment, step
    for cue in (0, 1):
        alike = values[cues == cue]
        torch.testing.assert_close(alike, alike[:1].expand_as(alike))
    assert values[cues == 0][0, -1] != values[cues == 1][0, -1]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Match, {"minibatch_size": 1, "total_steps": 64, "epochs": 1}),
        (Match, {"minibatch_size": 63}),
        (
            Match,
            {"num_envs": 1, "num_steps": 1, "total_steps": 9, "ppo": {"advantages": "rollout"}},
        ),
        (lambda: Forever(reward=0), {"bonus": "rnd"}),
        (lambda: Noise(spaces.Box(7, 7, (36, 36, 1), np.uint8)), {"bonus": "count"}),
        (Aim, {"policy": {"initial_std": 1e-44}}),
        (Aim, {"policy": {"initial_std": 1e-44, "deviation": "gsde"}}),
    ],
)
def test_degenerate_inputs_stay_finite(env, settings):
    run = train(env, **settings)
    assert run.summary["status"] == "finished"
    assert all("train/loss" in row and "train/grad_norm" in row for row in rows(run))


def test_no_two_runs_or_uses_share_an_environment_seed():
    class Noting(Match):
        def reset(self, *, seed=None, options=None):
            seeds[-1].append(seed)
            return super().reset(seed=seed)

    seeds = []
    for seed in (0, 1):
        seeds.append([])
        run = train(Noting, f"run{seed}", seed=seed, eval_every=192, **{"env.processes": 0})
        seeds.append([])
        outrider.evaluate(run)
    used = [seed for each in seeds for seed in each if seed % 8 != 6]  # 6 marks a probe
    assert len(used) > 200
    assert len(set(used)) == len(used)


def test_envpool_streams_differ_between_seeds():
    firsts = []
    for seed in (0, 1):
        with envs_of("CartPole-v1", 8, seed) as envs:
            firsts += map(bytes, envs.observations["observation"])
    assert len(set(firsts)) == 16


@pytest.mark.parametrize("backend", ["envpool", "gymnasium"])
def test_a_score_is_the_raw_score_of_a_whole_game(backend):
    settings = {"num_envs": 1, "num_steps": 1200, "backend": backend, "encoder": "mlp"}
    with trainer_for("ALE/SpaceInvaders-v5", **settings) as trainer:
        rollout = trainer.collector.collect()
        scaled, _ = trainer.streams["reward"].score(rollout)
    game = rollout.episodes[0]
    assert rollout.terminated[: game.length].sum() == 3  # lives
    assert game.score == rollout.rewards[: game.length].sum() > 4 * scaled[: game.length].sum() > 0


def test_extras_come_from_the_last_step_and_not_from_the_reset():
    class Reporting(Counting):
        def info(self):
            return {
                "achievements": {"wood": self.t},
                "depth": np.int64(self.t),
                "success": self.t > 0,
            }

    run = train(Reporting)
    expected = {"return": 5, "length": 5, "success": True, "depth": 5, "achievements": {"wood": 5}}
    assert rows(run, "episodes")[0] == {"step": 20, **expected, "depth_sum": 15}
    assert run.summary["success_rate"] == 1
    assert run.summary["score"] == pytest.approx(100)


def test_evaluation_counts_short_and_long_episodes_alike():
    class Lengths(Toy):
        made = 0

        def __init__(self):
            Lengths.made += 1
            self.length = 1 if Lengths.made % 2 else 101

        def outcome(self, action):
            return 1.0, self.t == self.length, False

    assert outrider.evaluate(train(Lengths), episodes=8)["length_mean"] == 51


def test_a_saved_agent_keeps_its_normaliser():
    run = train(lambda: Match(offset=1000), total_steps=3000)
    agent = outrider.load(run)
    assert agent.predict(np.eye(3) + 1000, deterministic=True)[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(("budget", "steps"), [(1, 64), (64, 64), (65, 128), (128, 128)])
def test_training_ends_at_the_first_update_that_reaches_the_budget(budget, steps):
    run = train(Match, total_steps=budget)
    assert [row["step"] for row in rows(run)] == [*range(64, steps + 1, 64)]
    assert run.summary["steps"] == steps


def test_every_fault_can_still_be_put_in():
    for name, file, right, _, _ in FAULTS:
        assert (ROOT / "src" / "outrider" / file).read_text().count(right) == 1, name
