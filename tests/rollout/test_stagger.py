"""Staggered starts spread the environments over an episode, and falsify no score."""

import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import assert_same_run, plan, rows, train, trainer_for
from toys import Counting, Sprite
from vectors import Ladders

import outrider

LONG = {"total_steps": 40_000, "num_envs": 4, "num_steps": 8}


def long_episodes():
    return Counting(100)


def in_a_vector(mode):
    return lambda: SyncVectorEnv([long_episodes] * 4, autoreset_mode=mode)


@pytest.mark.parametrize(("stagger", "ages"), [(True, [0, 25, 50, 75]), (False, [0] * 4)])
def test_the_environments_begin_at_even_distances(stagger, ages):
    with trainer_for(long_episodes, **LONG, **{"rollout.stagger": stagger}) as trainer:
        trainer.begin()
        lengths = trainer.collector.envs.lengths
    assert sorted(lengths) == ages


def test_an_endless_episode_takes_a_bounded_share_of_the_budget():
    with trainer_for(lambda: Counting(10**9), **LONG) as trainer:
        trainer.begin()
        assert 0 < trainer.collector.envs.lengths.sum() <= LONG["total_steps"] / 10


@pytest.mark.parametrize("env", [long_episodes, "Pendulum-v1", *map(in_a_vector, AutoresetMode)])
def test_every_episode_is_whole_and_a_resume_is_exact(env):
    def until(step):
        return lambda metrics: metrics["step"] < step

    whole = train(env, "whole", callback=until(896), **LONG)
    episodes = rows(whole, "episodes")
    assert len({row["length"] for row in episodes}) == 1
    assert len({row["step"] for row in episodes}) == len(episodes) >= 4
    train(env, "parts", callback=until(64), **LONG)
    assert_same_run(whole, outrider.resume("parts", callback=until(896), quiet=True))


@pytest.mark.parametrize(
    ("env", "settings", "shape"),
    [
        (Counting, {}, (32, 32, 256)),
        (Counting, {"num_envs": 1}, (1, 1024, 256)),
        (Counting, {"num_envs": 4096}, (4096, 16, 16384)),
        (Counting, {"num_steps": 128}, (32, 128, 1024)),
        (lambda: Ladders(6), {}, (6, 160, 256)),
        (Sprite, {}, (16, 32, 128)),
        (Counting, {"preset": "minigrid", "num_envs": 128}, (128, 32, 256)),
    ],
)
def test_the_recipe_sizes_itself_to_the_environments(env, settings, shape):
    planned = plan(env, **settings)
    planned.task.close()
    rollout = planned.config.rollout
    assert (rollout.num_envs, rollout.num_steps, planned.config.ppo.minibatch_size) == shape
