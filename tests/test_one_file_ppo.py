"""examples/ppo.py makes the same update as the trainer, and solves CartPole."""

import re
import runpy
import tomllib
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from helpers import TESTS

import outrider
from outrider.system.seeds import Purpose, Seeds

EXAMPLE = str(TESTS.parent / "examples" / "ppo.py")
ENV_ID = "RecordedCartPole-v0"
UPDATES = 2  # the second begins within episodes, and with Adam's moments from the first
# The gradient jumps at the edge of the clip range, so a ratio within rounding of that edge makes
# two correct updates differ by over 1e-4. With this seed, none comes within 4e-5 of it.
SEED = 4


class RecordedCartPole(CartPoleEnv):
    """Every episode starts alike, so the actions alone decide a rollout."""

    actions = ()

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)

    def step(self, action):
        self.actions += (int(action),)
        return super().step(action)


class Recorder(outrider.Callback):
    """Keeps the trainer's weights before and after each update, and the actions that it took."""

    def on_start(self, training):
        training.envs.set_attr("actions", ())
        self.weights = []
        self.on_update(training)

    def on_update(self, training):
        self.weights.append([p.detach().clone() for p in training.agent.module.parameters()])
        self.actions, self.metrics = training.envs.get_attr("actions"), training.metrics


@pytest.fixture
def ppo(monkeypatch):
    spec = gym.envs.registration.EnvSpec(ENV_ID, RecordedCartPole, max_episode_steps=20)
    monkeypatch.setitem(gym.registry, ENV_ID, spec)
    return SimpleNamespace(**runpy.run_path(EXAMPLE))


def train_outrider(ppo, kernels):
    """Train with the example's hyperparameters, and without what the example leaves out."""
    same = """
        rollout.num_envs rollout.num_steps reward.gamma reward.gae_lambda ppo.epochs
        ppo.minibatch_size ppo.learning_rate ppo.adam_epsilon ppo.max_grad_norm ppo.clip
        ppo.value_coef ppo.ent_coef
    """
    settings = {key: getattr(ppo, key.partition(".")[2].upper()) for key in same.split()} | {
        "seed": SEED,
        "rollout.stagger": False,
        "network": {"hidden": [64, 64], "activation": "tanh", "layer_norm": False},
        "ppo": {"optimizer": "adam", "advantages": "minibatch", "recompute_advantages": False},
        "reward.value_lambda": "auto",
        "total_steps": UPDATES * ppo.NUM_ENVS * ppo.NUM_STEPS,
        "ppo.learning_rate_schedule": "constant",
        "ppo.ent_coef_schedule": "constant",
        "network.normalize_observations": False,
        "reward.scaling": "none",
        "reward.normalize_values": False,
        "speed.kernels" if kernels else "speed.fast_paths": kernels,
    }
    recorder, quick = Recorder(), {"device": "cpu", "threads": 1, "eval_every": 0, "quiet": True}
    run = outrider.train(ENV_ID, callback=recorder, **settings, **quick)
    speed = tomllib.loads(Path(run, "config.toml").read_text())["speed"]
    assert speed.get("kernels", False) == kernels
    return recorder


def in_outriders_layout(network):
    """Return views of the example's weights: hidden layers first."""
    parts = network.actor[:-1], network.critic[:-1], network.actor[-1], network.critic[-1]
    return [p.detach() for part in parts for p in part.parameters()]


@pytest.mark.parametrize("kernels", [False, True], ids=["torch", "kernels"])
def test_the_example_makes_the_trainers_update(ppo, kernels, monkeypatch):
    trainer = train_outrider(ppo, kernels)
    assert trainer.metrics["train/clip_fraction"] > 0.02

    # The example gets the trainer's first weights, sampled actions and minibatch order.
    network = ppo.ActorCritic(4, 2)
    for own, first in zip(in_outriders_layout(network), trainer.weights[0], strict=True):
        own.copy_(first)
    actions = iter(torch.tensor(trainer.actions).T)
    monkeypatch.setattr(ppo.Categorical, "sample", lambda _: next(actions))
    rng = Seeds(SEED, Purpose.MINIBATCHES).generator()

    adam = torch.optim.Adam(network.parameters(), ppo.LEARNING_RATE, eps=ppo.ADAM_EPSILON)
    envs = ppo.make_envs(ENV_ID)
    obs, _ = envs.reset()
    assert len(trainer.weights) == 1 + UPDATES
    for expected in trainer.weights[1:]:
        rollout, obs = ppo.collect(network, envs, obs)
        assert 0 < rollout.terminated.sum() < rollout.dones.sum()  # so some are truncated
        ppo.update(network, adam, rollout, rng)
        torch.testing.assert_close(in_outriders_layout(network), expected, rtol=0, atol=1e-5)


def test_the_example_solves_cartpole(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert float(re.findall(r"mean return (\S+)", capsys.readouterr().out)[-1]) >= 475
