"""The Python API: saved agents, stop conditions, fine-tuning and transfer."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import TOYS, assert_identical, plan, rows, saved, train
from torch.nn.utils import prune
from toys import Aim, Counting, Masked, Match, Noise, Sprite, Toy

import outrider
from outrider.config.layers import Layer


def test_predict_takes_one_observation_or_a_batch():
    agent, seen = outrider.load(train(Aim)), np.float32([[0.1], [-0.7]])
    actions, state = agent.predict(seen, deterministic=True)
    assert (actions.shape, state) == ((2, 1), None)
    np.testing.assert_allclose(agent.predict(seen[1], deterministic=True)[0], actions[1], 1e-6)
    assert agent.value(seen)[1] == pytest.approx(agent.value(seen[1]), 1e-5)
    assert len({agent.predict(seen[1])[0].item() for _ in range(20)}) > 5
    with pytest.raises(outrider.UsageError, match=r"has shape \(2, 2\)"):
        agent.predict(np.zeros((2, 2)))


@pytest.mark.parametrize("greedy", [False, True])
def test_predict_acts_as_the_run_was_scored(greedy):
    agent = outrider.load(train(Match, total_steps=64, **{"eval.greedy": greedy}))
    seen = np.tile(np.eye(3, dtype=np.float32)[0], (50, 1))
    assert (len(set(agent.predict(seen)[0])) == 1) == greedy
    assert len(set(agent.predict(seen, deterministic=False)[0])) == 3


def test_predict_obeys_a_mask():
    agent = outrider.load(train(Masked))
    masks = np.eye(3, dtype=bool)[[2, 0] * 20]
    assert agent.predict(np.zeros((40, 3)), action_masks=masks)[0].tolist() == [2, 0] * 20
    with pytest.raises(outrider.UsageError, match="no legal action"):
        agent.predict(np.zeros(3), action_masks=[0, 0, 0])


def test_episode_start_clears_the_memory():
    agent, seen = outrider.load(train(Match, memory="lstm")), np.ones((2, 3))
    _, fresh = agent.predict(seen)
    _, (carry,) = agent.predict(seen, fresh, episode_start=np.array([True, False]))
    assert (carry == fresh[0]).all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("settings", [{"frame_stack": 3}, {"memory": "gru"}])
def test_an_agent_keeps_its_own_state_if_it_is_told_where_episodes_begin(settings):
    run = train(Aim, **settings)
    told, handed, state = outrider.load(run), outrider.load(run), None
    for t, seen in enumerate(np.random.default_rng(0).uniform(-1, 1, (8, 1))):
        action, state = handed.predict(seen, state if t % 4 else None, deterministic=True)
        assert told.predict(seen, episode_start=t % 4 == 0, deterministic=True)[0] == action
    assert action != handed.predict(seen, None, deterministic=True)[0]
    with pytest.raises(outrider.UsageError, match="whether this one begins an episode"):
        told.predict(seen)


def test_a_fresh_process_acts_alike_and_imports_no_environment():
    agent = outrider.load(train(f"{TOYS}:Aim"))
    script = """import outrider, sys
print(outrider.load("run").predict([0.3], deterministic=True)[0].item())
assert not [name for name in sys.modules if name.startswith(("toys", "envpool", "minigrid"))]"""
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert float(printed) == agent.predict([0.3], deterministic=True)[0].item()


def test_the_mission_is_read_and_an_unseen_word_is_harmless():
    agent = outrider.load(train("MiniGrid-Fetch-5x5-N2-v0"))
    seen, _ = gym.make("minigrid:MiniGrid-Fetch-5x5-N2-v0").reset(seed=0)
    missions = ["get a red key", "Kindly get a shiny RED key!", "get a red ball", "", "zzz"]
    values = [agent.value({**seen, "mission": mission}) for mission in missions]
    assert values[0] == pytest.approx(values[1]) != values[2]
    assert values[3] == values[4]


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "CarRacing-v3"])
def test_make_env_gives_what_a_pixel_agent_takes(env):
    run = train(env, num_envs=1, total_steps=16)
    with outrider.make_env(run) as made:
        seen, _ = made.reset(seed=0)
        assert (seen.shape, seen.dtype) == ((4, 84, 84), np.uint8)
        assert made.action_space.contains(outrider.load(run).predict(seen)[0])


def test_a_stop_condition_waits_for_100_episodes_and_for_every_environment():
    class Uneven(Toy):
        made = 0

        def __init__(self):
            Uneven.made += 1
            self.length = 100 if Uneven.made % 4 == 0 else 1

        def outcome(self, action):
            return 1.0, self.t == self.length, False

    assert train(Counting, "even", total_steps="1M", stop_at_return=5).summary["steps"] == 512
    run = train(Uneven, "uneven", total_steps="1M", stop_at_return=1, rollout={"stagger": False})
    assert (run.summary["steps"], run.summary["status"]) == (448, "finished")


def test_the_callback_and_the_time_limit_save_and_stop():
    run = train(Match, "asked", callback=lambda metrics: metrics["step"] < 128)
    assert (run.summary["status"], run.summary["steps"]) == ("stopped", 128)
    assert train(Match, "timed", time_limit=1e-9).summary["steps"] == 64
    assert saved("timed")["step"] == 64


def test_loading_an_agent_leaves_the_floating_point_mode_as_it_was():
    def is_flushing():
        return (torch.tensor(1e-30) * 1e-10).item() == 0

    def load(_):
        outrider.load("run")
        modes.append(is_flushing())

    modes = []
    train(Match, callback=load)
    assert modes == [True] * 3
    assert not is_flushing()


def test_best_is_the_checkpoint_with_the_highest_evaluation():
    run = train(Aim, total_steps=640, eval_every=64, learning_rate=0.5, seed=1)
    best = max(rows(run), key=lambda row: row["eval/return_mean"])
    assert saved(run, "best")["step"] == best["step"] < 640


def test_evaluation_ends_in_an_endless_environment():
    run = train(lambda: Counting(truncated=False), **{"eval.max_episode_steps": 50})
    assert outrider.evaluate(run, 3)["length_mean"] == 50


def test_evaluation_is_seeded_and_transfers_to_the_same_spaces():
    run = train("MiniGrid-Empty-5x5-v0")
    assert outrider.evaluate(run, 8, seed=1) == outrider.evaluate(run, 8, seed=1)
    assert outrider.evaluate(run, 8, seed=1) != outrider.evaluate(run, 8, seed=2)
    assert outrider.evaluate(run, 8, env="MiniGrid-DoorKey-5x5-v0")["length_mean"] > 100
    with pytest.raises(outrider.UsageError, match="other spaces"):
        outrider.evaluate(run, env="CartPole-v1")


@pytest.mark.parametrize("change", [{}, {"bonus": "rnd"}, {"algo": "vpg"}])
def test_init_from_takes_weights_and_normalisers(change):
    def far():
        return Match(offset=100)

    source = train(far, "source", total_steps=2000, **{"network.hidden": 24})
    train(far, "tuned", init_from=source, total_steps=64, **change)
    start, learned = saved("tuned", "previous")["trainer"], saved(source)["trainer"]
    for name, value in learned["network"].items():
        if not name.startswith("value_head"):
            assert_identical(start["network"][name], value)
    seen = np.eye(3) + 100
    values = outrider.load("tuned", "previous").value(seen)
    np.testing.assert_allclose(values, outrider.load(source).value(seen), 1e-5)


@pytest.mark.parametrize("deviation", ["learned", "gsde"])
def test_init_from_keeps_the_learned_deviation_unless_it_is_given_another(deviation):
    def first_log_std(name, *arguments, **settings):
        train(*arguments, run_dir=name, total_steps=64, **settings)
        return saved(name, "previous")["trainer"]["network"]["policy_head.numbers.log_std"]

    source = train(Aim, "source", learning_rate=0.01, **{"policy.deviation": deviation})
    learned = saved(source)["trainer"]["network"]["policy_head.numbers.log_std"]
    assert_identical(first_log_std("kept", Aim, init_from=source), learned)
    assert_identical(first_log_std("again", Aim, config="kept/config.toml"), learned)
    for std in (0.6, 0.1):  # the first is the source's own setting
        given = first_log_std(f"{std}", Aim, init_from=source, **{"policy.initial_std": std})
        np.testing.assert_allclose(given.exp(), std, 1e-6)


def test_init_from_refuses_what_does_not_fit():
    source = train(Match, "source")
    with pytest.raises(outrider.UsageError, match="other spaces"):
        train(Aim, init_from=source)
    with pytest.raises(outrider.UsageError, match="does not fit"):
        train(Match, init_from=source, memory="gru")


def test_evaluation_keeps_a_factorys_own_time_limit_and_the_runs_arguments():
    def make(limit=1, reward=1):
        return gym.wrappers.TimeLimit(Counting(10**9, reward=reward), limit)

    run = train(make, env_kwargs={"limit": 20, "reward": 3}, eval_every=192)
    assert run.summary["best_evaluation"]["return_mean"] == 60
    assert outrider.evaluate(run, env_kwargs={"reward": 2})["return_mean"] == 40


def test_predict_refuses_what_is_outside_the_space_or_lacks_its_mask():
    agent = outrider.load(train(lambda: Noise(gym.spaces.Discrete(4), options=2)))
    for observation, masks in [(7, [1, 1]), (-1, [1, 1]), ([0, 1, 2], [1, 1])]:
        with pytest.raises(outrider.UsageError):
            agent.predict(observation, action_masks=masks)
    with pytest.raises(outrider.UsageError, match="Pass action_masks"):
        agent.predict(0)


def test_the_module_has_torchs_own_dense_layers():
    agent, seen = outrider.load(train(Match)), np.eye(3, dtype=np.float32)
    first = agent.module.trunk.encoder.dense[0]
    assert (type(first), first.weight.shape) == (torch.nn.Linear, (128, 3))
    assert all(weight.is_contiguous() for weight in agent.module.parameters())
    before = agent.value(seen)
    pruned = prune.l1_unstructured(agent.module.critic_trunk.encoder.dense[3], "weight", 0.5)
    with pytest.raises(outrider.UsageError, match="permanent"):
        agent.save("pruned.safetensors")
    prune.remove(pruned, "weight")
    agent.save("pruned.safetensors")
    assert not np.allclose(agent.value(seen), before)
    assert np.array_equal(outrider.load("pruned.safetensors").value(seen), agent.value(seen))


def test_an_agent_whose_layers_were_replaced_is_not_saved_as_another():
    run = train(Match)
    for place, layer in {2: torch.nn.ReLU(), 0: torch.nn.Linear(3, 7)}.items():
        agent = outrider.load(run)
        agent.module.trunk.encoder.dense[place] = layer
        with pytest.raises(outrider.UsageError, match=f"changed at trunk.encoder.dense.{place}"):
            agent.save("edited.safetensors")


def test_init_from_keeps_a_network_that_was_stored_before_a_setting_existed(monkeypatch):
    source, read = train(Sprite, "old", total_steps=64), Layer.from_checkpoint
    monkeypatch.setattr(
        Layer,
        "from_checkpoint",
        lambda stored: read({k: v for k, v in stored.items() if k != "network.conv_scale"}),
    )
    assert plan(Sprite, preset="crafter").config.network.conv_scale == 2
    assert plan(Sprite, preset="crafter", init_from=source).config.network.conv_scale == 1
