"""`cost_limit` and `reward_weights`, on tasks whose best policies are known."""

from functools import partial
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from helpers import assert_same_run, rows, train, trainer_for
from toys import Counting, Match

import outrider
from outrider.envs.compiled.cartpole import CartPole
from outrider.evaluation.ranking import better
from outrider.parallel.shared_memory import SharedMemory, nameless_file


class Tolls(Counting):
    """Step t costs t."""

    def info(self):
        return {"cost": self.t} if self.t else {}


class TensorTolls:
    num_envs, metadata = 4, {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = Tolls.observation_space, Tolls.action_space

    def __init__(self, terms=False):
        self.terms = terms

    def reset(self, seed=None, options=None):
        self.t = torch.zeros(4)
        return self.t[:, None].clone(), {}

    def step(self, actions):
        cost = self.t + 1
        done, self.t = cost == 5, cost % 5
        reward = torch.stack([torch.ones(4), cost], 1) if self.terms else torch.ones(4)
        return self.t[:, None].clone(), reward, done, done & False, {"cost": cost}


def vector(mode):
    return lambda: gym.vector.SyncVectorEnv([Tolls] * 4, autoreset_mode=mode)


@pytest.mark.parametrize("env", [Tolls, TensorTolls, *map(vector, AutoresetMode)])
def test_each_step_has_its_own_cost(env):
    with trainer_for(env, cost_limit=1) as trainer:
        rollout = trainer.collector.collect()
        times = rollout.observations()["observation"].reshape(rollout.shape).numpy()
        assert np.array_equal(rollout.costs, times + 1)
        assert {episode.cost for episode in rollout.episodes} == {15}


class Throttle(Counting):
    """Speed v pays v, and costs v². Over ten steps, a limit L allows a return of √(10·L)."""

    action_space = spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, unit=1.0):
        super().__init__(10, terminated=True)
        self.unit, self.speed = unit, 0.0

    def outcome(self, action):
        self.speed = float(action[0])
        return self.speed, self.t == 10, False

    def info(self):
        return {"cost": self.unit * self.speed**2} if self.t else {}


@pytest.mark.parametrize(("unit", "limit"), [(1000, 1), (0.001, 6), (1, 100)])
def test_the_limit_is_kept_and_used(unit, limit):
    run = outrider.train(
        lambda: Throttle(unit),
        cost_limit=unit * limit,
        total_steps=150_000,
        eval_every=0,
        threads=1,
    )
    scores = outrider.evaluate(run, 200)
    assert scores["cost_sum_mean"] <= unit * limit
    assert scores["return_mean"] > 0.9 * min(np.sqrt(10 * limit), 10)
    costs = np.array([row["cost/mean"] for row in rows(run)[75:]]) / unit
    assert costs.std() < 0.1 * min(limit, 10)  # it does not oscillate


def test_a_run_with_a_limit_resumes_exactly_and_is_drawn():
    settings = {"cost_limit": 1, "total_steps": 384}
    whole = train(Throttle, "whole", **settings)
    train(Throttle, "parts", callback=lambda metrics: metrics["step"] < 128, **settings)
    assert_same_run(whole, outrider.resume("parts", quiet=True))
    page = outrider.report(whole).read_text()
    assert "and its limit" in page
    assert "The cost is over its limit" in page


def test_a_task_without_costs_is_refused():
    with pytest.raises(outrider.UsageError, match="episodes had info"):
        train(Match, cost_limit=1, total_steps=640)


def test_a_compiled_task_is_refused_at_once_and_works_with_its_own_step():
    class Costly(CartPole):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, info | {"cost": 1}

    with pytest.raises(outrider.UsageError, match="a compiled step has no info"):
        train(CartPole, cost_limit=1)
    assert rows(train(Costly, cost_limit=1))[-1]["cost/mean"] > 1


def test_asynchronous_workers_share_the_multiplier_with_the_process_that_saves():
    made = partial(trainer_for, Tolls, cost_limit=1)
    with made() as main, made(seed=1) as one, made(seed=2) as other, nameless_file() as file:
        for trainer in (main, one, other):
            trainer.join(SharedMemory(trainer, file.fileno()))
        one.update(0, 1)
        other.update(0, 1)
        main.comm.pull_all()
        assert main.capture()["streams"]["cost"]["integral"] == pytest.approx(-1 + 2 * 0.05)


class Gamble(Counting):
    """Action 1 pays 1 and costs 1."""

    def outcome(self, action):
        self.spent = float(action)
        return self.spent, self.t == 5, False

    def info(self):
        return {"cost": self.spent} if self.t else {}


def test_an_export_samples_where_greedy_actions_break_the_limit(capsys):
    agent = outrider.load(train(Gamble, cost_limit=4.5, learning_rate=1e-12))
    agent.module.policy_head.choices.logits.bias.detach()[1] = 1
    with mock.patch("outrider.tools.export.MAX_EPISODES", 20):
        outrider.export(agent, "policy.c")
    assert "gives a sample" in capsys.readouterr().out


def test_of_two_seeds_the_one_within_the_limit_is_published():
    runs = [train(Gamble, f"{seed}", seed=seed, cost_limit=1) for seed in (0, 1)]
    for run, action in zip(runs, (1, 0), strict=True):
        agent = outrider.load(run)
        agent.module.policy_head.choices.logits.bias.detach()[action] = 30
        agent.save(run.dir / "checkpoints" / "latest.safetensors", force=True)
    published = outrider.publish(runs, to="published", episodes=2, quiet=True)
    assert outrider.load(published).predict([0])[0] == 0


def test_the_best_evaluation_keeps_to_the_limit():
    best, steps = {}, []
    for step, (score, cost) in enumerate(
        [(9, 8), (1, 6), (9, 7), (2, 5), (9, 5.1), (3, 0), (2, 0)]
    ):
        row = {"step": step, "eval/return_mean": score, "eval/cost_sum_mean": cost}
        steps.append((best := better(best, row, "return", 5))["step"])
    assert steps == [0, 1, 1, 3, 3, 5, 5]


class Terms(Counting):
    def outcome(self, action):
        return np.array([1.0, self.t]), self.t == 5, False


@pytest.mark.parametrize("env", [Terms, lambda: TensorTolls(terms=True)])
def test_terms_of_reward_are_weighed_and_logged(env):
    row = rows(train(env, reward_weights=[2, -0.5]))[-1]
    assert row["episode/return_mean"] == 2 * 5 - 0.5 * 15
    assert (row["episode/reward_0_sum_mean"], row["episode/reward_1_sum_mean"]) == (5, 15)
    with pytest.raises(outrider.UsageError, match="one term for each weight"):
        train(env, "other", reward_weights=[1, 1, 1])
