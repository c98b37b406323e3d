"""The default preset learns small tasks untuned, with every kind of option."""

import pytest
from helpers import IN_EPISODES, rows
from toys import Aim, Masked, Match, Recall, Sprite

import outrider

OPTIONS = {"run_dir": "run", "threads": 1, "eval_every": 0, "quiet": True}


def learned(env, steps, **settings):
    run = outrider.train(env, total_steps=steps, **OPTIONS, **settings)
    return outrider.evaluate(run, episodes=200, greedy=True)["return_mean"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algo": "vpg"},
        {"algo": "vpg", "bonus": "count"},
        {"bonus": "rnd"},
    ],
)
def test_choices_with_observations_far_from_zero(settings):
    assert learned(lambda: Match(offset=1000), 5000, **settings) == 8


def finds_the_reward(env, bonus, steps, seed=0):
    """Whether one episode in ten succeeds within `steps`."""
    settings = {"bonus": {"name": bonus, "gamma": 0.9}} if bonus != "none" else {"bonus": bonus}
    run = outrider.train(
        f"outrider/{env}-v0",
        stop_at_success=0.1,
        callback=lambda metrics: metrics["step"] < steps,
        **settings,
        **OPTIONS | {"seed": seed, "run_dir": f"run{seed}"},
    )
    return run.summary["success_rate"] >= 0.1


@pytest.mark.parametrize(
    ("env", "bonus"),
    [("DeepChain", "rnd"), ("DeepChain", "count"), ("NoisyMaze", "tiling")],
)
def test_a_bonus_finds_a_far_reward(env, bonus):
    """A seed now and then misses, and which one depends on the processor's rounding."""
    assert any(finds_the_reward(env, bonus, 100_000, seed) for seed in range(3))


@pytest.mark.parametrize(("env", "bonus"), [("DeepChain", "none"), ("NoisyMaze", "count")])
def test_without_the_right_bonus_it_stays_unseen(env, bonus):
    assert not finds_the_reward(env, bonus, 15_000)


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
    score = learned(Aim, 8000, policy={"initial_std": 0.3, **policy})
    assert score > -2  # the middle of the range scores -8


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_memory_recalls(memory):
    assert learned(Recall, 5000, memory=memory, **IN_EPISODES) == 1


def test_nothing_else_recalls():
    assert learned(Recall, 5000) == pytest.approx(0.5, abs=0.12)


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
