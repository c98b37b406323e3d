"""The default preset learns small tasks untuned, with every kind of option."""

import pytest
from helpers import rows
from toys import Aim, Masked, Match, Recall, Sprite

import outrider


def learned(env, steps, **settings):
    options = {"run_dir": "run", "threads": 1, "eval_every": 0, "quiet": True}
    run = outrider.train(env, total_steps=steps, **options, **settings)
    return outrider.evaluate(run, episodes=200, greedy=True)["return_mean"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algo": "vpg"},
        {"bonus": "rnd"},
        {"bonus": "noveld"},
        {"algo": "vpg", "bonus": "count"},
        {"bonus": "e3b"},
        {"bonus": "icm"},
    ],
)
def test_choices_with_observations_far_from_zero(settings):
    assert learned(lambda: Match(offset=1000), 5000, **settings) == 8


@pytest.mark.parametrize("home", ["info", "observation", "method"])
def test_masks(home):
    assert learned(lambda: Masked(home), 2000) == 8
    assert rows("run")[0]["train/entropy"] < 0.7  # ln 2: the update sees the mask too


@pytest.mark.parametrize(
    "policy",
    [
        {},
        {"deviation": "state"},
        {"deviation": "gsde", "squash": True, "resample_every": 1, "initial_std": 1},
    ],
)
def test_numbers(policy):
    assert (
        learned(Aim, 8000, policy={"initial_std": 0.3, **policy}) > -2
    )  # the middle of the range scores -8


@pytest.mark.parametrize("memory", ["gru", "lstm", "none"])
def test_only_memory_recalls(memory):
    expected = pytest.approx(0.5, abs=0.12) if memory == "none" else 1
    assert learned(Recall, 5000, memory=memory) == expected


def test_pixels():
    assert learned(Sprite, 3000) > 6  # of 7


def test_minigrid_agents_act_on_pythons_own_environment():
    import gymnasium as gym

    assert learned("MiniGrid-Empty-Random-6x6-v0", 50_000) > 0.8
    agent, env = outrider.load("run", seed=0), gym.make("minigrid:MiniGrid-Empty-Random-6x6-v0")
    for seed in range(10):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            observation, reward, terminated, cut, _ = env.step(agent.predict(observation)[0])
            done = terminated or cut
        assert reward > 0.5
