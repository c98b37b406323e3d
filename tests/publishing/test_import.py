"""Agents that Stable-Baselines3 saved act in Outrider as they did there."""

import base64
import json
import pickle
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import plan, train
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn
from toys import Aim, Match, Noise

import outrider

VECTOR = spaces.Box(-30, 70, (2, 3), np.float32)
LAST, FIRST = (spaces.Box(0, 255, shape, np.uint8) for shape in [(44, 52, 3), (2, 44, 52)])
PARTS = {"z": VECTOR, "it's \\": spaces.Discrete(4), "m": spaces.MultiBinary(3)}
PUSH = spaces.Box(np.float32([-2, 0]), np.float32([1, 0.5]))
CHOICE = spaces.Discrete(5)


def saved_by(algorithm, env, policy="MlpPolicy", normalize=None, use_sde=False, **options):
    envs = DummyVecEnv([env])
    envs = envs if normalize is None else VecNormalize(envs, **normalize)
    sizes = {"n_steps": 8} | ({"batch_size": 8, "n_epochs": 1} if algorithm is PPO else {})
    model = algorithm(policy, envs, use_sde=use_sde, policy_kwargs=options, seed=0, **sizes).learn(
        8
    )
    for weight in model.policy.parameters():
        weight.detach().add_(0.03 * torch.randn_like(weight))
    model.save("model.zip")
    if normalize is not None:
        envs.save("statistics.pkl")
    return model


@pytest.mark.parametrize(
    ("algorithm", "seen", "actions", "policy", "options"),
    [
        (PPO, VECTOR, PUSH, "Mlp", {"normalize": {}, "log_std_init": -1}),
        (A2C, CHOICE, spaces.MultiBinary(4), "Mlp", {"net_arch": [], "activation_fn": nn.GELU}),
        (
            PPO,
            spaces.MultiDiscrete([2, 3]),
            spaces.MultiDiscrete([3, 4]),
            "Mlp",
            {"net_arch": {"pi": [7], "vf": [9, 5]}, "activation_fn": nn.ELU},
        ),
        (PPO, VECTOR, PUSH, "Mlp", {"use_sde": True, "squash_output": True, "full_std": False}),
        (A2C, spaces.Box(0, 255, (6, 5, 3), np.uint8), PUSH, "Mlp", {"use_sde": True}),
        (PPO, LAST, CHOICE, "Cnn", {}),
        (A2C, FIRST, PUSH, "Cnn", {"net_arch": [6], "share_features_extractor": False}),
        (PPO, spaces.Dict([*PARTS.items(), ("i", LAST)]), CHOICE, "MultiInput", {}),
        (PPO, spaces.Dict(PARTS), PUSH, "MultiInput", {"normalize": {"norm_obs_keys": ["z"]}}),
    ],
)
def test_an_imported_agent_acts_alike_and_trains_on(algorithm, seen, actions, policy, options):
    env = partial(Noise, seen, actions)
    model = saved_by(algorithm, env, f"{policy}Policy", **options)
    normalizer = model.get_vec_normalize_env()
    statistics = {"vec_normalize": "statistics.pkl", "trust_code": True} if normalizer else {}
    agent = outrider.load(outrider.import_agent("model.zip", env, "agent", **statistics))
    unit = np.sqrt(normalizer.ret_rms.var) if normalizer else 1
    seen.seed(0)
    for observation in (seen.sample() for _ in range(20)):
        theirs = normalizer.normalize_obs(observation) if normalizer else observation
        expected = model.predict(theirs, deterministic=True)[0]
        action = agent.predict(observation, deterministic=True)[0]
        np.testing.assert_allclose(action, expected, atol=2e-5)
        value = model.policy.predict_values(model.policy.obs_to_tensor(theirs)[0]).item()
        assert agent.value(observation) == pytest.approx(unit * value, rel=1e-3, abs=1e-4)
    tuned = outrider.load(train(env, init_from="agent", total_steps=64, learning_rate=1e-12))
    if not normalizer:  # whose statistics move
        np.testing.assert_allclose(
            tuned.predict(observation, deterministic=True)[0], action, atol=2e-5
        )


@pytest.mark.parametrize("use_sde", [False, True])
def test_the_noise_keeps_its_size(use_sde):
    model = saved_by(PPO, Aim, use_sde=use_sde, log_std_init=-3)
    model.policy.action_net.bias.detach().fill_(10)  # far from both bounds
    model.save("model.zip")
    agent = outrider.load(outrider.import_agent("model.zip", Aim, "agent"), seed=0)
    observation = np.ones((4000, 1), np.float32)
    expected = model.policy.get_distribution(torch.tensor(observation[:1])).distribution.stddev
    assert agent.predict(observation)[0].std() == pytest.approx(expected.item(), rel=0.05)


@pytest.mark.parametrize(("normalize", "scaling"), [(None, "none"), ({}, "running")])
def test_fine_tuning_keeps_the_critics_units_and_takes_small_steps(normalize, scaling):
    saved_by(PPO, Match, normalize=normalize)
    statistics = None if normalize is None else "statistics.pkl"
    outrider.import_agent("model.zip", Match, "agent", vec_normalize=statistics, trust_code=True)
    config = plan(Match, init_from="agent").config
    assert (config.reward.gamma, config.reward.scaling) == (0.99, scaling)
    assert (config.preset, config.ppo.learning_rate) == ("imported", 3e-4)
    assert plan(Match, init_from="agent", preset="default").config.preset == "default"


def test_wide_bounds_do_not_magnify_the_steps_of_fine_tuning():
    env = partial(Noise, Aim.observation_space, spaces.Box(-1e4, 1e4, (1,), np.float32))
    model = saved_by(PPO, env)
    model.gamma = np.float32(0.99)  # which is saved as a pickle
    model.save("model")
    outrider.import_agent("model", env, "agent")  # without the suffix, as in PPO.load
    tuned = outrider.load(train(env, init_from="agent"), seed=0)
    actions = tuned.predict(np.ones((1000, 1), np.float32))[0]
    assert abs(actions.mean()) < 3
    assert actions.std() == pytest.approx(1, abs=0.3)


def test_the_command_gives_an_agent_to_evaluate_and_export(command):
    import gymnasium as gym

    saved_by(PPO, partial(gym.make, "Pendulum-v1"), normalize={})
    line = "import", "model.zip", "--env", "Pendulum-v1", "--run-dir", "agent"
    assert "--vec-normalize" in command(*line)[2]
    line += "--vec-normalize", "statistics.pkl"
    assert "--trust-code" in command(*line)[2]
    assert not Path("agent").exists()
    assert command(*line, "--trust-code")[0] == 0
    assert "in use" in command(*line, "--trust-code")[2]
    assert command("eval", "agent", "--episodes", 1)[0] == 0
    assert command("export", "agent", "--out", "policy.c", "--greedy")[0] == 0


class Own(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        ({"activation_fn": nn.LeakyReLU}, Aim, "LeakyReLU"),
        ({"features_extractor_class": Own}, Aim, "features extractor of your own"),
        ({"normalize": {"clip_obs": 5}}, Aim, "clip of 10"),
        ({}, Match, "its actions are Box, and not Discrete"),
        ({}, partial(Noise, Aim.observation_space, spaces.Box(-1, 1, (1,))), "have low"),
        ({}, partial(Noise, VECTOR, Aim.action_space), "do not fit"),
        (
            {},
            partial(Noise, spaces.Dict(a=Aim.observation_space), Aim.action_space),
            "and not Dict",
        ),
        ({}, partial(Noise, spaces.Discrete(1), Aim.action_space), "observations are Box"),
    ],
)
def test_what_would_act_otherwise_is_refused(options, env, cause):
    saved_by(PPO, Aim, **options)
    statistics = "statistics.pkl" if "normalize" in options else None
    with pytest.raises(outrider.UsageError, match=cause):
        outrider.import_agent("model.zip", env, "agent", vec_normalize=statistics, trust_code=True)
    assert not Path("agent").exists()


def test_other_files_are_refused():
    DQN("MlpPolicy", Match(), buffer_size=10).save("dqn.zip")
    Path("cut.zip").write_bytes(Path("dqn.zip").read_bytes()[:500])
    for name, cause in {"dqn": "dqn.policies", "cut": "damaged", "none": "cannot read"}.items():
        with pytest.raises(outrider.UsageError, match=cause):
            outrider.import_agent(f"{name}.zip", Match, "agent")


def test_an_archive_with_a_part_too_many_or_too_few_is_refused():
    model = saved_by(PPO, Match)
    model.save("slim.zip", exclude=["action_space"])
    model.policy.mlp_extractor.shared_net = nn.Sequential(nn.Linear(3, 3))  # as before version 1.8
    model.save("shared.zip")
    PPO("CnnPolicy", Noise(LAST, Match.action_space), n_steps=64).save("images.zip")
    causes = {"slim": "without action_space", "shared": "shared_net", "images": "reads images"}
    for name, cause in causes.items():
        with pytest.raises(outrider.UsageError, match=cause):
            outrider.import_agent(f"{name}.zip", Match, "agent")


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def test_no_pickle_in_the_archive_runs():
    saved_by(PPO, Match, activation_fn=nn.ReLU)
    with zipfile.ZipFile("model.zip") as archive:
        data, weights = json.loads(archive.read("data")), archive.read("policy.pth")
    for entry in data.values():
        if isinstance(entry, dict) and ":serialized:" in entry:
            entry[":serialized:"] = base64.b64encode(pickle.dumps(Touching())).decode()
    torch.save(Touching(), "touching.pth")
    for name, policy in {"a.zip": weights, "b.zip": Path("touching.pth").read_bytes()}.items():
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("data", json.dumps(data))
            archive.writestr("policy.pth", policy)
    outrider.import_agent("a.zip", Match, "a")
    with pytest.raises(outrider.UsageError, match="damaged"):
        outrider.import_agent("b.zip", Match, "b")
    assert not Path("ran").exists()
