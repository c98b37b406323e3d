"""Stable-Baselines3 as a second opinion."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from helpers import IN_EPISODES, ONE_GAE, experience_of, train, trainer_for
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from toys import Aim, Match, Recall

import outrider


@pytest.mark.parametrize("env", [Match, Aim])
def test_advantages_losses_and_new_weights_match(env):
    settings = {
        "network": {"normalize_observations": False, "layer_norm": False, "activation": "tanh"},
        "network.hidden": [64, 64],
        "reward": {"scaling": "none", "normalize_values": False, "gae_lambda": 0.95},
        "ppo.optimizer": "adam",
        "ppo.advantages": "minibatch",
        "recompute_advantages": False,
        **ONE_GAE,
        "ppo": {"learning_rate": 0.01, "epochs": 6, "ent_coef": 0.02, "clip": 0.1},
        "num_steps": 15,  # so that the last step bootstraps
    }
    options = {"n_steps": 15, "batch_size": 60, "n_epochs": 6, "ent_coef": 0.02, "clip_range": 0.1}
    peer = sb3.PPO("MlpPolicy", make_vec_env(env, 4), 0.01, device="cpu", **options)
    peer.set_logger(Logger(None, []))
    with trainer_for(env, **settings) as trainer:
        pairs = paired_parameters(trainer.network, peer.policy)
        for ours, theirs in pairs:
            theirs.data.copy_(ours)
        experience = experience_of(trainer)
        fill(peer, experience.rollout)
        np.testing.assert_allclose(experience.advantages, peer.rollout_buffer.advantages, atol=1e-4)
        metrics = trainer.phases[0].run(experience)
    peer.train()

    logged = peer.logger.name_to_value
    assert metrics["train/clip_fraction"] == pytest.approx(logged["train/clip_fraction"])
    assert metrics["train/clip_fraction"] > 0
    assert metrics["train/policy_loss"] == pytest.approx(logged["train/policy_gradient_loss"], 1e-3)
    assert metrics["train/value_loss"] == pytest.approx(logged["train/value_loss"], 1e-4)
    assert metrics["train/entropy"] == pytest.approx(-logged["train/entropy_loss"], 1e-4)
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def paired_parameters(network, policy):
    head, hidden = network.policy_head, policy.mlp_extractor
    ours = [network.trunk, network.critic_trunk, network.value_head]
    ours.append(head.choices or head.numbers.mean)
    theirs = [hidden.policy_net, hidden.value_net, policy.value_net, policy.action_net]
    flat = [[each for module in side for each in module.parameters()] for side in (ours, theirs)]
    deviations = [(head.numbers.log_std, policy.log_std)] if head.numbers else []
    return [(one.data.t(), other) for one, other in [*zip(*flat, strict=True), *deviations]]


@torch.no_grad()
def fill(peer, rollout):
    """The same transitions, with values and log-probabilities from the peer's own network."""
    for t, actions in enumerate(rollout.actions):
        seen = rollout.pool.observations(rollout.stacks[t])["observation"]
        given = actions if hasattr(peer.policy, "log_std") else actions.long().flatten()
        values, log_probs, _ = peer.policy.evaluate_actions(seen, given)
        step = actions.numpy(), rollout.rewards[t], rollout.starts[t], values, log_probs
        peer.rollout_buffer.add(seen.numpy(), *step)
    last = peer.policy.predict_values(rollout.pool.observations(rollout.stacks[-1])["observation"])
    peer.rollout_buffer.compute_returns_and_advantage(last, rollout.starts[-1])


def test_evaluate_policy_accepts_a_loaded_agent_with_memory():
    run = train(Recall, memory="lstm", num_envs=16, total_steps=8000, **IN_EPISODES)
    assert evaluate_policy(outrider.load(run), make_vec_env(Recall, 3), 30) == (1, 0)
