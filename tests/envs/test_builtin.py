"""The two tasks that ship with the package."""

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import plan

import outrider

CHAIN, MAZE = "outrider/DeepChain-v0", "outrider/NoisyMaze-v0"


@pytest.mark.parametrize("name", [CHAIN, MAZE])
def test_gymnasium_makes_them(name):
    env = gym.make(f"outrider.envs.builtin:{name}", render_mode="rgb_array")
    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    assert env.reset(seed=0) and env.render().shape[2] == 3
    assert name in gym.spec(name).to_json()  # a dataset names its task so


@pytest.mark.parametrize(
    ("name", "settings", "length"),
    [
        (CHAIN, {}, 48),
        (CHAIN, {"env.kwargs": {"links": 30}}, 60),
        (CHAIN, {"max_episode_steps": 200}, 200),
        (MAZE, {}, 30),
        (MAZE, {"max_episode_steps": 200}, 200),
    ],
)
def test_an_episode_is_cut_at_its_limit(name, settings, length):
    env = plan(name, **settings).task.make()
    env.reset(seed=0)
    ends = [env.step(0)[2:4] for _ in range(length)]
    assert ends == [(False, False)] * (length - 1) + [(False, True)]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [(CHAIN, "links", -1), (CHAIN, "links", "4"), (MAZE, "noise", 0.5), (MAZE, "length", 33)],
)
def test_bad_arguments_are_named(name, key, value):
    with pytest.raises(outrider.UsageError, match=f"{key} should be a whole number"):
        plan(name, **{"env.kwargs": {key: value}})
