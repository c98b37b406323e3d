"""Datasets that Minari loads, and captions of constructed scenes."""

from pathlib import Path

import crafter
import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from helpers import rows, train
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Box, Door, Key, Lava
from minigrid.wrappers import ViewSizeWrapper
from toys import Counting, Noise

import outrider
from outrider.spaces.trees import assemble, dig, leaves

NESTED = spaces.Tuple([spaces.Box(0, 1, (2,), np.float64), spaces.Dict(a=spaces.Discrete(3))])
MIXED = spaces.Dict(pick=spaces.MultiDiscrete([2, 4]), push=spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("BabyAI-GoToRedBall-v0", {}),
        ("ALE/Breakout-v5", {"max_episode_steps": 9}),
        ("CrafterReward-v1", {"max_episode_steps": 9}),
        (lambda: Noise(NESTED, MIXED), {}),
    ],
)
def test_a_dataset_is_what_the_environment_gave(env, settings, command, monkeypatch):
    run = train(
        env, num_envs=1, total_steps=1, **{"env.processes": 0} if callable(env) else settings
    )
    assert (
        command("collect", run.dir, "--episodes", 3, "--seed", 7, "--out", "sets/mine-v0")[0] == 0
    )
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    dataset, source = minari.load_dataset("mine-v0"), outrider.make_env(run)
    if isinstance(env, str) and "ALE" not in env:
        source = outrider.Captions(source)
    about = dataset.storage.metadata
    assert (len(dataset), about["seed"], about["checkpoint"]) == (3, 7, "latest")
    for episode, facts in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        seen = [source.reset(seed=facts["seed"])[0]]
        for t in range(len(episode)):
            actions = episode.actions
            action = assemble(source.action_space, lambda path: dig(actions, path)[t])  # noqa: B023
            observation, *outcome, _ = source.step(action)
            assert outcome == [episode.rewards[t], episode.terminations[t], episode.truncations[t]]
            seen.append(observation)
        assert any(outcome[1:])
        assert {path for path, _ in leaves(dataset.observation_space)} == dict(
            leaves(source.observation_space)
        ).keys()
        for path, _ in leaves(dataset.observation_space):
            expected = [dig(each, path) for each in seen]
            np.testing.assert_array_equal(dig(episode.observations, path), expected, strict=True)


def test_training_keeps_each_evaluation_as_a_dataset():
    run = train("CartPole-v1", eval_every=128, eval={"dataset": True, "episodes": 11})
    for row in rows(run)[1:]:
        dataset = minari.MinariDataset(f"run/datasets/step-{row['step']}-v0/data")
        assert len(dataset) == 11
        assert np.mean([e.rewards.sum() for e in dataset]) == pytest.approx(row["eval/return_mean"])
    assert dataset.recover_environment().spec.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("out", "is_root_known", "listed"),
    [
        ("sets/mine", False, "mine-v0"),
        ("sets/my data.1", False, "my-data-1-v0"),
        ("sets/lab/mine", True, "lab/mine-v0"),
        ("sets/mine-v3", True, "mine-v3"),
    ],
)
def test_minari_lists_a_dataset_whatever_it_was_called(out, is_root_known, listed, monkeypatch):
    train(Counting, total_steps=64)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets" if is_root_known else "elsewhere")
    outrider.collect("run", out, 1)
    train(Counting, "pupil", total_steps=64, demonstrations=out, imitation={"pretraining": 1})
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    assert [*minari.list_local_datasets()] == [listed]
    assert len(minari.load_dataset(listed)) == 1


def test_a_failure_leaves_no_half_dataset(command):
    class Failing(Counting):
        resets_left = 10**9

        def begin(self):
            Failing.resets_left -= 1
            assert Failing.resets_left > 0

    train(Failing)
    Failing.resets_left = 20
    with pytest.raises(AssertionError):
        command("collect", "run", "--episodes", 50, "--out", "sets/mine")
    assert not [*Path("sets").iterdir()]


def test_a_minigrid_caption_tells_what_is_seen_and_no_more():
    env = outrider.Captions(gym.make("MiniGrid-Empty-8x8-v0"))
    env.reset(seed=0)
    world = env.unwrapped
    world.see_through_walls, world.grid = False, Grid(8, 8)
    world.grid.wall_rect(0, 0, 8, 8)
    world.grid.vert_wall(5, 0)
    world.agent_pos, world.agent_dir, world.carrying = (2, 2), 0, Key("yellow")  # facing east
    things = {(5, 3): Door("blue", is_locked=True), (3, 2): Ball("red"), (2, 1): Lava()}
    hidden = {(6, 3): Box("green"), (1, 2): Box("purple")}  # behind the door, and behind its back
    for place, thing in (things | hidden).items():
        world.grid.set(*place, thing)
    observation = env.step(world.actions.done)[0]
    assert observation["description"] == (
        "You carry a yellow key. There is a wall 3 steps ahead and 2 steps to the left."
        " You see lava 1 step to the left. You see a red ball 1 step ahead."
        " You see a locked blue door 3 steps ahead and 1 step to the right."
    )
    assert observation in env.observation_space
    things[5, 3].is_open, world.carrying = True, None
    description = env.step(world.actions.done)[0]["description"]
    assert description.startswith("You carry nothing.") and "an open blue door" in description
    assert "a green box 4 steps ahead and 1 step to the right" in description


def test_a_crafter_caption_tells_what_is_on_the_screen():
    game = crafter.Env(area=(20, 20), seed=0)
    env = outrider.Captions(game)
    env.reset(seed=0)
    world, player = game._world, game._player
    for thing in world.objects:
        if thing is not player:
            world.remove(thing)
    for x, y in np.ndindex(20, 20):
        world[x, y] = "grass"
    world[10, 11] = world[13, 10] = "tree"  # the player is at (10, 10), facing south
    world[6, 7], world[10, 14], world[15, 10] = "water", "diamond", "lava"  # two are off the screen
    world.add(crafter.objects.Cow(world, (12, 9)))
    player.inventory |= {"wood": 2, "stone_pickaxe": 1, "drink": 4}
    assert env.observation(None)["description"] == (
        "You face a tree. You see grass 1 step north. You see a tree 1 step south."
        " You see a cow 1 step north and 2 steps east."
        " You see water 3 steps north and 4 steps west."
        " Your health is 9, food is 9, drink is 4 and energy is 9."
        " You have 2 wood and 1 stone pickaxe."
    )
    player.sleeping = True
    assert env.observation(None)["description"].startswith("You are asleep.")
    player.health = 0
    assert env.observation(None)["description"].startswith("You are dead.")


def test_other_environments_have_no_captions():
    with pytest.raises(outrider.UsageError, match="only MiniGrid"):
        outrider.Captions(Counting())


def test_a_caption_keeps_to_a_narrowed_view():
    whole = gym.make("MiniGrid-Empty-6x6-v0")
    for env, sees_goal in [(whole, True), (ViewSizeWrapper(whole, 3), False)]:
        assert ("goal" in outrider.Captions(env).reset(seed=0)[0]["description"]) == sees_goal
