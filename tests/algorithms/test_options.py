"""A setting changes behaviour, or it is refused."""

from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from helpers import (
    ONE_GAE,
    batches_of,
    experience_of,
    plan,
    rows,
    saved,
    train,
    trainer_for,
    untimed,
)
from toys import Aim, Match, Noise, Sprite

import outrider
from outrider.config.files import preset_summaries
from outrider.config.keys import SETTINGS
from outrider.config.relevance import to_toml
from outrider.learn.phase import TorchEpoch

PPO = (Aim, ("epochs", 2), ("minibatch_size", 32), ("ent_coef", 0.01))
VPG = (Match, ("algo", "vpg"), ("epochs", 2), ("ent_coef", 0.01))
FAR = (Aim, ("epochs", 2), ("learning_rate", 0.3))  # its mean leaves the bounds
BONUS = (*PPO, ("bonus", "rnd"))
MEMORY = (*PPO, ("memory", "gru"))
PIXELS = (Sprite, ("epochs", 1), ("encoder", "grid"))
GRID = ("MiniGrid-Fetch-5x5-N2-v0", ("epochs", 1))
ATARI = ("ALE/Breakout-v5", ("epochs", 1), ("num_envs", 1), ("num_steps", 64), ("encoder", "mlp"))
UPDATE = {
    "optimizer": "adam",
    "vector_rate": 0.1,
    "learning_rate": 0.1,
    "learning_rate_schedule": "constant",
    "learning_rate_end": 1e-4,
    "ent_coef": 0.1,
    "ent_coef_schedule": "constant",
    "ent_coef_end": 0.1,
    "advantages": "running",
    "recompute_advantages": True,
    "epochs": 3,
    "minibatch_size": 16,
    "max_grad_norm": 1e-3,
    "adam_epsilon": 0.1,
}
STREAM = {"gamma": 0.5, "weight": 3, "scaling": "sign", "scale": 5}
CHANGES = {
    "run.seed": (PPO, 1),
    "env.observation_keys": (GRID, "image"),
    "env.image_layout": ((Sprite, ("epochs", 1)), "flat"),
    "env.sticky_actions": (ATARI, 0.9),
    "env.life_loss_ends_episode": (ATARI, False),
    "env.reseed_every": (GRID, 10),
    "rollout.warmup_steps": (PPO, 3),
    "network.critic_hidden": (PPO, 8),
    "network.image_features": ((Sprite, ("epochs", 1)), 8),
    "network.encoder": (PIXELS, "impala"),
    "network.hidden": (PPO, "16"),
    "network.activation": (PPO, "relu"),
    "network.layer_norm": (PPO, False),
    "network.normalize_observations": (PPO, False),
    "network.conv_scale": ((Sprite, ("epochs", 1)), 2),
    "network.tile": ((Sprite, ("epochs", 1)), 8),
    "network.vocabulary_size": (GRID, 2),
    "network.memory": (MEMORY, "lstm"),
    "network.memory_size": (MEMORY, 8),
    "network.sequence_length": (MEMORY, 2),
    "policy.deviation": (PPO, "state"),
    "policy.initial_std": (PPO, 0.1),
    "policy.resample_every": ((*PPO, ("policy.deviation", "gsde")), 2),
    "policy.squash": (PPO, True),
    **{f"reward.{key}": (BONUS, value) for key, value in STREAM.items()},
    "reward.gae_lambda": (PPO, 0.1),
    "reward.value_lambda": (PPO, 0.1),
    "reward.normalize_values": (PPO, False),
    "reward.max_value_gain": (BONUS, 0.1),
    **{f"bonus.{key}": (BONUS, value) for key, value in STREAM.items()},
    "bonus.scaling": (BONUS, "none"),
    "bonus.name": (BONUS, "count"),
    "bonus.episodic": (BONUS, True),
    "bonus.fade_above": ((*PPO, ("bonus", "tiling")), -100),
    "bonus.until": (BONUS, 0.1),
    "bonus.centered": (BONUS, True),
    "bonus.share": (BONUS, 1),
    "bonus.learning_rate": (BONUS, 0.1),
    "bonus.changes": (GRID, 0),
    "bonus.observation_keys": (GRID, "direction"),
    **{f"ppo.{key}": (PPO, value) for key, value in UPDATE.items()},
    "ppo.recompute_advantages": (PPO, False),
    "ppo.bound_coef": (FAR, 10),
    "vpg.bound_coef": ((*FAR, ("algo", "vpg")), 10),
    "ppo.value_learning_rate": ((*PPO, ("ppo.separate_optimizers", True)), 0.1),
    "ppo.surrogate": (PPO, "spo"),
    "ppo.desired_kl": ((*PPO, ("ppo.learning_rate_schedule", "kl"), ("ppo.desired_kl", 9.0)), 1e-9),
    "ppo.clip": (PPO, 1e-3),
    "ppo.clip_schedule": ((*PPO, ("ppo.clip", 1e-3)), "linear"),
    "ppo.clip_end": ((*PPO, ("ppo.clip", 1e-3), ("ppo.clip_schedule", "floor")), 0.1),
    "ppo.value_coef": (PPO, 5),
    "ppo.value_clip": (PPO, 1e-3),
    "ppo.target_kl": (PPO, 1e-12),
    "ppo.shared_network": (PPO, True),
    "ppo.separate_optimizers": (PPO, True),
    "ppo.augmentation": (PIXELS, "rad"),
    "ppo.drac_coef": ((*PIXELS, ("ppo.augmentation", "drac")), 5),
    **{f"vpg.{key}": (VPG, value) for key, value in UPDATE.items()},
    "vpg.value_learning_rate": (VPG, 0.1),
}
# These have tests of their own.
ELSEWHERE = (
    "agents.",
    "imitation.",
    "scout.",
    "parallel.",
    "wandb.",
    "preset",
    "algo",
    "run.",
    "env.",
    "rollout.num_",
    "rollout.stagger",
    "eval.",
    "checkpoint.",
    "speed.",
)


def weights_after(env, *pairs):
    short = {"epochs", "minibatch_size", "ent_coef"}
    algo, names = dict(pairs).get("algo", "ppo"), {"encoder": "network.", "memory": "network."}
    names |= dict.fromkeys(short, f"{algo}.")
    settings = {names.get(k, "") + k.replace("bonus.name", "bonus"): v for k, v in pairs}
    with TemporaryDirectory() as folder:
        network = saved(train(env, folder, total_steps=128, **settings))["trainer"]["network"]
    return torch.cat([value.flatten() for key, value in network.items() if "weight" in key])


baseline = cache(weights_after)


@pytest.mark.parametrize("key", CHANGES)
def test_a_setting_changes_what_is_learned(key):
    base, value = CHANGES[key]
    assert not weights_after(*base, (key, value)).equal(baseline(*base))


def test_no_setting_is_left_out():
    assert baseline(*PPO).equal(weights_after(*PPO))
    rest = {key for key in SETTINGS if not key.startswith(ELSEWHERE)} - CHANGES.keys()
    assert rest == {"ppo.extra_loss", "vpg.extra_loss"}


@pytest.mark.parametrize(
    ("settings", "need"),
    [
        ({"bonus": "none", "bonus.weight": 2}, "a --bonus"),
        ({"bonus": "rnd", "bonus.changes": 2}, "--bonus count"),
        ({"vpg.epochs": 2}, "--algo vpg"),
        ({"algo": "vpg", "ppo.clip": 0.1}, "--algo ppo"),
        ({"network.memory_size": 8}, "--memory"),
        ({"policy.squash": True}, "continuous actions"),
        ({"env.sticky_actions": 0.1}, "an Atari game"),
        ({"ppo.clip_end": 0.1}, "clip_schedule"),
        ({"ppo.value_learning_rate": 0.1}, "separate-optimizers"),
        ({"env.reseed_every": 5}, "envpool"),
    ],
)
def test_a_setting_without_effect_is_refused(settings, need):
    with pytest.raises(outrider.UsageError, match=f"would have no effect: it needs .*{need}"):
        plan(Match, **settings)


def test_an_unknown_algorithm_is_an_error():
    with pytest.raises(outrider.UsageError, match=r"algo cannot be 'a3c'.*choose ppo, vpg"):
        plan(Match, algo="a3c")


def test_schedules_and_epochs_are_logged():
    ppo = {"learning_rate": 0.004, "clip_schedule": "floor", "clip_end": 0.12, "target_kl": 1e-12}
    log = rows(train(Match, total_steps=256, ppo={**ppo, "minibatch_size": 32}))
    assert [row["train/learning_rate"] for row in log] == pytest.approx([4e-3, 3e-3, 2e-3, 1e-3])
    assert [row["train/clip"] for row in log] == pytest.approx([0.2, 0.15, 0.12, 0.12])
    assert [row["train/epochs"] for row in log] == [1] * 4


@pytest.mark.parametrize("kind", ["minibatch", "rollout", "recent", "running", "none"])
def test_advantages_are_standardised_by_the_chosen_statistics(kind):
    with trainer_for(Noise, ppo={"advantages": kind, "minibatch_size": 32}, **ONE_GAE) as trainer:
        raws = []
        for _ in range(2):
            experience = experience_of(trainer)
            raws.append((experience.returns - experience.values).ravel())
        batches = batches_of(trainer, experience)
    found = np.concatenate([batch.advantages for batch in batches])
    raw = np.concatenate([(batch.returns - batch.values)[:, 0] for batch in batches])
    halves, weights = raw.reshape(2, 32), np.repeat([0.98, 1], 64)
    recent_std = np.cov(np.ravel(raws), aweights=weights, ddof=0) ** 0.5
    expected = {
        "minibatch": (halves - halves.mean(1)[:, None]) / halves.std(1, ddof=1)[:, None],
        "rollout": (raw - raw.mean()) / raw.std(ddof=1),
        "running": (raw - np.mean(raws)) / np.std(raws),
        "recent": (raw - raw.mean()) / recent_std,
        "none": raw,
    }
    np.testing.assert_allclose(found, expected[kind].ravel(), atol=1e-4)


def test_vpg_takes_one_policy_gradient_step_and_many_value_steps():
    with trainer_for(Match, preset="vpg") as trainer:
        experience, (policy, value) = experience_of(trainer), trainer.phases
        (batch,) = batches_of(trainer, experience)
        log_probs = trainer.network.policy(batch.inputs).log_prob(batch.actions)
        objective = -(log_probs * batch.advantages).mean()
        expected = torch.autograd.grad(objective, trainer.network.actor_parameters())
        torch.testing.assert_close(
            TorchEpoch(policy).gradient(batch)[0], torch.cat([*map(torch.ravel, expected)])
        )
        policy.run(experience), value.run(experience)
    assert (trainer.optimizers["actor"].steps, trainer.optimizers["critic"].steps) == (1, 80)


def test_gsde_holds_a_noise_matrix_for_each_environment():
    class Still(Aim):
        def begin(self):
            self.target = np.ones(1, np.float32)

    settings = {"policy": {"deviation": "gsde", "resample_every": 4}}
    with trainer_for(Still, network={"normalize_observations": False}, **settings) as trainer:
        actions = trainer.collector.collect().actions.view(4, 4, 4)
    assert (actions == actions[:, :1]).all()
    assert len(actions.unique()) == 16


def test_evaluation_leaves_training_alone():
    plain = untimed(train(Aim, "plain"))
    evaluated = untimed(train(Aim, "evaluated", eval_every=64))
    assert all("eval/return_mean" in row for row in evaluated)
    assert [{k: v for k, v in row.items() if "eval/" not in k} for row in evaluated] == plain


TASKS = {"classic": "Acrobot-v1", "box2d": "LunarLander-v3", "mujoco": "Hopper-v5"}
TASKS |= {"crafter": "CrafterReward-v1", "minigrid": "BabyAI-GoToLocal-v0", "gsde": "Pendulum-v1"}
TASKS |= {"atari": "ALE/Pong-v5", "atari-explore": "ALE/Pitfall-v5", "vpg": "CartPole-v1"}
TASKS |= {"carracing-default": "CarRacing-v3", "default": "Taxi-v4", "async-ppo": "Pendulum-v1"}
TASKS |= {"batched": "Pendulum-v1", "atari-scout": "ALE/Pong-v5", "pictures": Sprite}
TASKS |= {"team": "mpe2.simple_spread_v4:parallel_env", "self-play": "TicTacToe-v1"}
TASKS |= {"imported": "CartPole-v1"}
BY_NAME_ALONE = ("vpg", "gsde", "async-ppo", "batched", "atari-scout", "imported")


@pytest.mark.parametrize("name", preset_summaries())
def test_each_preset_trains(name):
    chosen = plan(TASKS.get(name), preset=name)
    if name in TASKS and name not in BY_NAME_ALONE:
        assert plan(TASKS[name]).config.preset == name
    warm_up = (
        {"rollout.warmup_steps": 4} if "warmup_steps" in to_toml(chosen.config, chosen.task) else {}
    )
    run = train(TASKS.get(name), preset=name, workers=1, num_envs=1, total_steps=16, **warm_up)
    assert rows(run)[0]["train/grad_norm"] > 0
