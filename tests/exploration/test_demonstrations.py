"""Learning from a Minari dataset."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_same_run, saved, summary, train
from minari.data_collector import EpisodeBuffer
from toys import Aim, Masked, Match, Recall

import outrider
from outrider.cli import main
from outrider.errors import UsageError
from outrider.spaces.actions import Actions

CHAIN = "outrider/DeepChain-v0"
BRIEF = {"imitation": {"pretraining": 3}}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture
def record(monkeypatch):
    """As Minari's own collector stores it, which would need JAX. `expert` gets the bare task."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))

    def play(env, expert, seed):
        starts, steps = env.reset(seed=seed), []
        while not (steps and any(steps[-1][3:5])):
            steps.append((action := expert(env.unwrapped), *env.step(action)))
        actions, observations, rewards, terminations, truncations, infos = zip(*steps, strict=True)
        return EpisodeBuffer(
            observations=columns([starts[0], *observations]),
            actions=columns(actions),
            rewards=list(rewards),
            terminations=list(terminations),
            truncations=list(truncations),
            infos=columns([starts[1], *infos]),
        )

    def columns(values):
        if isinstance(values[0], dict):
            return {key: columns([each[key] for each in values]) for key in values[0]}
        return np.array(values)

    def record(env, expert, episodes=3):
        buffers = [play(env, expert, seed) for seed in range(episodes)]
        both = {"observation_space": env.observation_space, "action_space": env.action_space}
        minari.create_dataset_from_buffers("shown-v0", buffers, **both)
        return Path("minari/shown-v0")

    return record


@pytest.fixture
def chain(record):
    return record(gym.make(CHAIN), lambda env: env.combination[env.position])


def test_three_demonstrations_open_a_lock_that_ppo_cannot(chain):
    aided = train(CHAIN, demonstrations=chain, total_steps=1024, imitation={"pretraining": 150})
    assert outrider.evaluate(train(CHAIN, "plain", total_steps=1024), 20)["success_rate"] == 0
    scores = outrider.evaluate(aided, 20)
    assert scores["success_rate"] >= 0.8
    assert scores["used_demonstrations"]
    assert summary(aided)["used_demonstrations"]
    assert not summary(aided)["used_restores"]


@pytest.mark.parametrize("squash", [False, True])
def test_continuous_actions_are_cloned_though_every_reward_is_negative(record, squash):
    folder = record(Aim(), lambda env: 10 + 4 * env.target + np.float32(0.01), episodes=10)
    settings = {"imitation": {"pretraining": 150}, "policy": {"squash": squash}, "epochs": 1}
    run = train(Aim, demonstrations=folder, total_steps=64, **settings)
    assert outrider.evaluate(run, 10, greedy=True)["return_mean"] > -2.5  # untrained, it is -8


def test_memory_is_cloned(record):
    folder = record(Recall(), lambda env: env.cue * (env.t == 4), episodes=6)
    settings = {"memory": "gru", "network": {"sequence_length": 8}, "learning_rate": 3e-3}
    run = train(Recall, demonstrations=folder, imitation={"pretraining": 80}, **settings)
    assert outrider.evaluate(run, 20, greedy=True)["return_mean"] == 1


@pytest.mark.parametrize("home", ["observation", "info", "method"])
def test_collect_keeps_masks_wherever_they_come_from(home):
    outrider.collect(train(lambda: Masked(home), "teacher", total_steps=64), "shown", 3)
    run = train(lambda: Masked(home), demonstrations="shown", total_steps=64, **BRIEF)
    frames = saved(run)["trainer"]["imitation"]["kept"]["given"]["frames"]
    forbidden = (frames["seen" if home == "observation" else "observation"].argmax(-1) + 1) % 3
    assert (frames["action_mask"] == (np.arange(3) != forbidden[:, None])).all()


@pytest.mark.parametrize("home", ["observation", "info"])
def test_recorded_masks_are_read(record, home):
    folder = record(Masked(home), lambda env: env.target)
    run = train(lambda: Masked(home), demonstrations=folder, **BRIEF)
    given = saved(run)["trainer"]["imitation"]["kept"]["given"]
    forbidden = (given["actions"].ravel().astype(int) + 1) % 3
    assert (given["frames"]["action_mask"] == (np.arange(3) != forbidden[:, None])).all()


@pytest.mark.parametrize(
    ("env", "settings"),
    [("MiniGrid-Empty-5x5-v0", {}), ("ALE/Pong-v5", {"num_envs": 1})],
)
def test_what_collect_writes_is_read(env, settings):
    settings = {"max_episode_steps": 12, "total_steps": 16, **settings}
    main(["collect", str(train(env, "teacher", **settings).dir), "--episodes", "2", "--out", "d"])
    run = train(env, demonstrations="d", **BRIEF, **settings)
    given = saved(run)["trainer"]["imitation"]["kept"]["given"]
    recorded = sorted(minari.MinariDataset("d/data"), key=lambda each: -each.rewards.sum())
    assert given["actions"].ravel().tolist() == [a for each in recorded for a in each.actions]
    if "Pong" in env:
        fifth = given["frames"]["observation"][5:9, 0]
        np.testing.assert_array_equal(fifth, recorded[0].observations[5])


def test_a_resume_needs_no_dataset_and_is_exact(chain):
    whole = train(CHAIN, "whole", demonstrations=chain, **BRIEF)
    train(CHAIN, "parts", demonstrations=chain, callback=lambda _: False, **BRIEF)
    shutil.rmtree(chain)
    assert_same_run(whole, outrider.resume("parts", quiet=True))


def test_the_best_of_too_many_are_kept_and_it_is_said(record, capsys):
    actions = iter([0] * 8 + [None] * 8 + [1] * 8)
    folder = record(Match(), lambda env: env.target if (a := next(actions)) is None else a)
    run = train(Match, demonstrations=folder, imitation={"pretraining": 1, "megabytes": 3e-4})
    assert saved(run)["trainer"]["imitation"]["kept"]["given"]["rewards"].tolist() == [1] * 8
    assert "of the 3 demonstrations, the best 1 are kept" in capsys.readouterr().err


def _edit_metadata(folder, **changes):
    file = folder / "data" / "metadata.json"
    edited = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: each for key, each in edited.items() if each is not None}))


def _edit(folder, name, change):
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        values = change(file["episode_1"].pop(name)[()])
        file["episode_1"][name] = values


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "there is no Minari dataset"),
        (lambda d: _edit_metadata(d, total_episodes=0), "has no steps"),
        (lambda d: _edit_metadata(d, total_episodes=4), "damaged, in episode 3"),
        (lambda d: _edit_metadata(d, action_space=None), "it states no spaces"),
        (lambda d: _edit_metadata(d, outrider_format=99), "format"),
        (lambda d: (d / "data/metadata.json").write_text("{"), "damaged, in its metadata"),
        (lambda d: (d / "data/main_data.hdf5").write_bytes(b"cut"), "damaged, in episode 0"),
        (lambda d: _edit(d, "rewards", lambda x: x * np.nan), "1: a reward is not finite"),
        (lambda d: _edit(d, "actions", lambda x: x + 1), "1: an action is outside its space"),
        (lambda d: _edit(d, "actions", lambda x: x[1:]), "differ in number"),
        (lambda d: _edit(d, "observations", lambda x: x + 9), "is outside its space"),
    ],
)
def test_a_bad_dataset_is_refused_before_anything_is_written(chain, spoil, message):
    spoil(chain)
    with pytest.raises(UsageError, match=message):
        train(CHAIN, demonstrations=chain)
    assert not Path("run").exists()


def test_other_spaces_are_refused(chain):
    with pytest.raises(UsageError, match=r"observation is Discrete\(25\), and .* Discrete\(6\)"):
        train(CHAIN, env_kwargs={"links": 5}, demonstrations=chain)

    def wider():
        env = gym.make(CHAIN)
        env.action_space = spaces.Discrete(3)
        return env

    with pytest.raises(UsageError, match=r"action space is Discrete\(2\), and .* Discrete\(3\)"):
        train(wider, demonstrations=chain)


def test_encoding_undoes_decoding():
    parts = {
        "turn": spaces.Box(np.float32([-3, 2, 1]), np.float32([5, np.inf, 1])),
        "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])]),
        "many": spaces.MultiDiscrete([2, 4], start=[5, 0]),
    }
    for scale in ((), [0.5], [0.1, 2, 3]):
        actions = Actions(spaces.Dict(parts), scale)
        given = actions.decode(actions.sample(np.random.default_rng(0), 50))
        again = actions.decode(actions.encode(given))
        np.testing.assert_allclose(again.pop("turn"), given.pop("turn"), atol=1e-6)
        np.testing.assert_equal(again, given)
