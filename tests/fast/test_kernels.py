"""The compiled kernels give what torch and its autograd give."""

import os
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import (
    assert_identical,
    experience_of,
    plan,
    random_steps,
    rows,
    saved,
    train,
    trainer_for,
)
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from toys import Aim, Match, Sprite
from vectors import TorchLadders

import outrider
from outrider.envs.envpool_direct import direct
from outrider.envs.opening import open_envs
from outrider.errors import NonFiniteError
from outrider.fast.kernel_engine import NumpyNormalizer
from outrider.fast.kernels import layers
from outrider.fast.kernels.product import multiply
from outrider.fast.kernels.program import Program
from outrider.learn.optimizer import Optimizer, segments
from outrider.nets.normalizer import RobustNormalizer
from outrider.settings.learning import OPTIMIZERS
from outrider.system.seeds import Purpose, Seeds

TEXTS = ("", "go", "go to the red door", "open the door then go to the key")
FIELDS = {
    "floats": spaces.Box(-50, 50, (2, 3)),
    "bits": spaces.MultiBinary(5),
    "kinds": spaces.MultiDiscrete([3, 4], start=[1, -1]),
    "text": spaces.Text(40, min_length=0),
    "grid": spaces.Box(0, 255, (4, 6, 3), np.uint8),
    "picture": spaces.Box(0, 255, (38, 45, 2), np.uint8),
    "sprite": spaces.Box(0, 3, (25, 27, 1), np.uint8),
}
ACTIONS = {
    "one": spaces.Discrete(5),
    "ragged": spaces.MultiDiscrete([2, 4, 3]),
    "numbers": spaces.Box(-1, 1, (3,)),
    "both": spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(5)]),
}


class Anything(gym.Env):
    """Random observations, which often repeat, with random rewards, masks and endings."""

    def __init__(self, fields, actions, masked):
        self.observation_space = spaces.Dict({name: FIELDS[name] for name in fields})
        self.action_space = ACTIONS[actions]
        self.options = masked and {"one": [5], "ragged": [2, 4, 3], "both": [5]}.get(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        (seen, info), luck = self.look(), self.np_random.random()
        return seen, self.np_random.normal(), luck < 0.1, luck > 0.9, info

    def look(self):
        rng = np.random.default_rng(self.np_random.integers(40))
        seen = {
            "floats": rng.normal(3, 4, (2, 3)).astype(np.float32),
            "bits": rng.integers(2, size=5).astype(np.int8),
            "kinds": rng.integers([1, -1], [4, 3]),
            "text": TEXTS[rng.integers(4)],
            "grid": (rng.integers(13, size=(4, 6, 3)) * (rng.random((4, 6, 1)) < 0.3)).astype("u1"),
        }
        for name in ("picture", "sprite"):  # mostly background, so that windows repeat
            box = FIELDS[name]
            dots = rng.random((*box.shape[:2], 1)) < 0.01
            seen[name] = (1 + dots * rng.integers(box.high, size=box.shape)).astype("u1")
        masks = [(rng.random(n) < 0.6) | (np.arange(n) == 1) for n in self.options or ()]
        info = {"action_mask": np.concatenate(masks)} if masks else {}
        return {name: seen[name] for name in self.observation_space.spaces}, info


def near(one, other, within=1e-3):
    one, other = np.asarray(one, float), np.asarray(other, float)
    return np.linalg.norm(one - other) <= within * np.linalg.norm(other) + 1e-6


def is_alike(name, one, other):
    """Rounding turns the eigenvectors that hardly any gradient has had."""
    return near(one, other, 0.02 if name.endswith("bases") else 1e-3)


def learned(env, kernels, options):
    """A rollout, and what two updates' worth of phases make of it."""
    speed = {"kernels": True} if kernels else {"fast_paths": False}
    with trainer_for(env, speed=speed, **options) as trainer, torch.no_grad():
        trainer.observe(trainer.collector.collect())
        for name, each in trainer.network.named_parameters():  # heads near 0 would hide faults
            own = each[1:] if name.endswith("words.weight") else each  # padding is always 0
            own += 0.2 * torch.randn(own.shape, generator=torch.Generator().manual_seed(0))
        experience = experience_of(trainer)
        rollout, rng = experience.rollout, np.random.default_rng(0)
        decided = "actions", "log_probs", "values", "carries"
        found = {name: getattr(rollout, name).clone() for name in decided}
        found["returns"], found["rewards"] = experience.returns, experience.rewards
        # As if earlier epochs had moved the policy and the critic beyond their clip ranges.
        rollout.log_probs += torch.from_numpy(rng.normal(0, 0.3, rollout.shape)).float()
        moved = experience.values + rng.normal(0, 0.3, experience.values.shape)
        before = {name: adam.weights.clone() for name, adam in trainer.optimizers.items()}
        for phase in trainer.phases:
            with torch.enable_grad():
                found |= phase.run(replace(experience, values=moved))
        for name, adam in trainer.optimizers.items():
            found |= {f"{name}/{key}": value for key, value in adam.state_dict().items()}
            found[f"{name}/change"] = adam.weights - before[name]
        return found | {"next": trainer.rng.random()}


def assert_alike(fields, actions, masked, options):
    options = {"num_envs": 5, "num_steps": 8, "rollout.warmup_steps": 0, **options}
    update = {"epochs": 2, "adam_epsilon": 1e-3, "learning_rate": 1e-3, "ent_coef": 0.1}
    algo = options.get("algo", "ppo")
    options[algo] = update | options.get(algo, {})
    is_normalized = "floats" in fields and options.get("network.normalize_observations", True)
    if not (is_normalized or "text" in fields or options.get("bonus", "none") != "none"):
        del options["rollout.warmup_steps"]
    if "grid" in fields or len({"picture", "sprite"} & {*fields}):
        options["env.image_layout"] = "grid" if "grid" in fields else "hwc"
    if actions in ("one", "ragged"):
        options.pop("policy.squash", None)
    else:
        options["env.action_scale"] = 1  # the search for one would take most of the time
    assert_same_learning(lambda: Anything(fields, actions, masked), options)


def assert_same_learning(env, options):
    """A ReLU that is within rounding of 0 may go either way, but hardly with two seeds."""

    def differences(seed):
        fast, plain = (learned(env, kernels, options | {"seed": seed}) for kernels in (1, 0))
        assert fast.keys() == plain.keys()
        return [name for name in plain if not is_alike(name, fast[name], plain[name])]

    assert (differences(0) and differences(1)) == []


SHARED = {
    "network.hidden": st.lists(st.integers(3, 40), max_size=3),
    "network.activation": st.sampled_from(["tanh", "relu", "silu", "elu"]),
    "network.normalize_observations": st.booleans(),
    "reward.normalize_values": st.booleans(),
    "policy.squash": st.booleans(),
    "bonus": st.sampled_from(["none", "rnd"]),
}
UPDATE = {
    "minibatch_size": st.sampled_from([1, 13, 40]),
    "advantages": st.sampled_from(["none", "minibatch", "rollout", "recent"]),
    "max_grad_norm": st.sampled_from([0.1, 1e3]),
    "recompute_advantages": st.booleans(),
    "optimizer": st.sampled_from(["adam", "soap"]),
}
PPO = {"value_clip": st.just(0.2), "target_kl": st.just(0.01), "value_coef": st.just(0.3)}
PPO["surrogate"] = st.just("spo")
NETWORKS = [{"shared_network": True}, {"shared_network": False}, {"separate_optimizers": True}]


@settings(max_examples=40, phases=[Phase.generate])  # shrinking would take minutes
@given(
    st.sets(st.sampled_from(["bits", "kinds", "text", "grid"])).map(lambda s: ["floats", *s]),
    st.sampled_from(sorted(ACTIONS)),
    st.booleans(),
    st.fixed_dictionaries(SHARED),
    st.fixed_dictionaries(UPDATE),
    st.one_of(st.fixed_dictionaries({}, optional=PPO), st.none()),
    st.sampled_from(NETWORKS),
)
def test_kernels_act_and_learn_as_torch_does(
    fields, actions, masked, options, update, ppo, network
):
    own = {"algo": "vpg", "vpg": update} if ppo is None else {"ppo": update | ppo | network}
    if update["minibatch_size"] == 1:  # so many steps would let rounding grow
        own |= {"num_steps": 2, "num_envs": 2}
    assert_alike(fields, actions, masked, options | own)


@pytest.mark.parametrize(
    "fields", [["floats"], ["grid", "text", "kinds"], ["picture", "sprite", "text"]]
)
@pytest.mark.parametrize("actions", ["ragged", "both"])
def test_kernels_are_right_across_slices(fields, actions):
    options = {"num_envs": 140, "num_steps": 3, "minibatch_size": 300, "network.layer_norm": True}
    assert_alike(fields, actions, True, options | {"ppo.value_clip": 0.2, "bonus": "count"})


@pytest.mark.parametrize(
    ("memory", "fields", "length", "options"),
    [
        ("gru", ["floats"], 8, {"num_envs": 20, "minibatch_size": 150}),  # several shards
        ("lstm", ["floats"], 4, {"ppo": {"shared_network": True, "advantages": "minibatch"}}),
        ("lstm", ["floats", "kinds"], 2, {"algo": "vpg", "minibatch_size": 13}),
        ("gru", ["floats"], 1, {"ppo": {"separate_optimizers": True}, "network.hidden": []}),
        ("gru", ["grid", "text"], 8, {"ppo": {"shared_network": False}, "bonus": "count"}),
        ("lstm", ["picture"], 4, {"network.hidden": [16], "minibatch_size": 24}),
        ("lstm", ["floats"], 130, {"num_envs": 1, "num_steps": 130, "minibatch_size": 130}),
    ],
)
def test_kernels_remember_as_torch_does(memory, fields, length, options):
    own = {"memory": memory, "network.memory_size": 19, "network.sequence_length": length}
    assert_alike(fields, "both", True, {"network.hidden": [24], **own, **options})


def test_kernels_see_episodes_begin_in_a_simulator_of_tensors():
    options = {"num_envs": 3, "memory": "gru", "epochs": 1, "ppo.adam_epsilon": 1e-3}
    assert_same_learning(lambda: TorchLadders(3), options)


class RowNormalized(Optimizer):
    """A toy that needs each parameter's shape."""

    def update(self, gradient):
        for grad in segments(gradient, self.parameters):
            grad /= 1 + grad.norm(dim=-1, keepdim=True)
        self.weights -= 10 * self.rate * gradient


def test_an_optimiser_is_one_file_and_one_line_and_needs_no_kernel(monkeypatch):
    monkeypatch.setitem(sys.modules, "outrider.learn.rows", sys.modules[__name__])
    monkeypatch.setitem(OPTIMIZERS, "rows", "RowNormalized")
    options = {"ppo.optimizer": "rows", "minibatch_size": 13, "bonus": "rnd"}
    assert_alike(["floats"], "both", True, options)


def test_kernels_pull_a_mean_back_within_its_bounds():
    options = {"ppo.bound_coef": 5, "policy.squash": False, "minibatch_size": 13}
    assert_alike(["floats"], "both", True, options)
    assert (
        learned(lambda: Anything(["floats"], "both", True), True, options)["train/bound_loss"] > 0.1
    )


def test_kernels_read_tiles():
    assert_alike(["picture"], "one", True, {"network.tile": 7})


def test_rnds_kernels_read_a_picture_beside_numbers():
    options = {"bonus": "count", "bonus.observation_keys": "picture,kinds", "network.hidden": [8]}
    assert_alike(["picture", "kinds"], "one", False, options | {"rollout.warmup_steps": 4})


def test_kernels_give_the_critic_its_own_keys():
    assert_alike(["floats", "kinds"], "numbers", False, {"env.critic_keys": "kinds"})


def test_kernels_read_stacks_of_frames():
    options = {"num_envs": 2, "num_steps": 24, "minibatch_size": 48, "epochs": 1}
    options |= {"bonus": "rnd", "rollout.warmup_steps": 8}
    options |= {"ppo.adam_epsilon": 1e-3, "network.hidden": [16], "network.layer_norm": True}
    assert_same_learning("ALE/Pong-v5", options)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        (["floats"], {"memory": "lstm", "num_envs": 33, "network.hidden": [96, 96]}),
        (["grid", "text"], {"env.image_layout": "grid", "num_envs": 24}),
        (["picture"], {"env.image_layout": "hwc", "bonus": "rnd", "network.hidden": [300]}),
    ],
)
def test_the_number_of_threads_changes_no_bit(fields, options, monkeypatch):
    monkeypatch.setattr("outrider.fast.kernel_engine.usable_cpus", lambda: 64)
    options = {"num_steps": 8, "epochs": 1, "rollout.warmup_steps": 1, **options}
    env = partial(Anything, fields, "ragged", True)
    assert_identical(*(learned(env, True, options | {"threads": n}) for n in (1, 5)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux places threads")
def test_a_run_leaves_its_callers_scheduling_as_it_was():
    before = os.sched_getaffinity(0), os.sched_getscheduler(0)
    train("CartPole-v1", **{"env.reseed_every": 50})
    assert (os.sched_getaffinity(0), os.sched_getscheduler(0)) == before


def test_a_gradient_that_is_not_finite_moves_nothing():
    with trainer_for(Aim) as trainer:
        experience, (adam,) = experience_of(trainer), trainer.phases[0].optimizers[:1]
        experience.advantages[0, 0], before = np.inf, adam.weights.clone()
        with pytest.raises(NonFiniteError):
            trainer.phases[0].run(experience)
        assert adam.weights.equal(before)


@pytest.mark.parametrize("env", ["Pendulum-v1", "MiniGrid-Fetch-5x5-N2-v0", "ALE/Pong-v5"])
def test_envpools_private_calls_give_what_its_public_ones_do(env):
    def play(task):
        with closing(open_envs(task, 3, Seeds(0, Purpose.TRAINING))) as envs:
            envs.reset()
            return [vars(step) for step, _ in random_steps(envs, 130)]

    task = plan(env, **({} if "ALE" in env else {"max_episode_steps": 50})).task
    np.testing.assert_equal(play(replace(task, shortcut=direct)), play(task))


@pytest.mark.parametrize("std", [1e-5, 1e3])
def test_kernels_bound_the_standard_deviation(std):
    assert_alike(["floats"], "numbers", False, {"policy.initial_std": std, "ppo": {"epochs": 1}})


@given(*[st.integers(1, 70)] * 2, st.sampled_from([1, 7, 64, 300]), st.booleans(), st.booleans())
@example(6, 32, 600, True, True)
@example(70, 1, 300, False, False)
@example(70, 1, 300, True, False)
@example(70, 3, 300, True, True)
@example(9, 40, 0, False, False)
@example(64, 4, 7, True, False)
@example(5, 2, 5000, False, True)
def test_the_product_is_numpys(m, n, k, turns_a, turns_b):
    rng = np.random.default_rng(0)
    a, b, bias = (rng.standard_normal(each, np.float32) for each in [(m, k), (k, n), n])
    left = (a.T.copy(), 1, m) if turns_a else (a, k, 1)
    right = (b.T.copy(), 1, k) if turns_b else (b, n, 1)
    c = np.full(m * n + 32, 7, np.float32)
    Program().add(multiply, m, n, k, *left, *right, bias, 0, c)()
    np.testing.assert_allclose(c[: m * n].reshape(m, n), a.astype(float) @ b + bias, atol=1e-3)
    assert (c[m * n :] == 7).all()


@pytest.mark.parametrize("shape", [(5,), (2, 3)])
def test_numpys_normaliser_is_torchs_with_and_without_outliers(shape):
    both, rng = (NumpyNormalizer(shape, 10), RobustNormalizer(shape, 10)), np.random.default_rng(0)
    for outlier in (0, 0, 1e6, 0):
        samples = torch.from_numpy(rng.standard_normal((100, *shape), np.float32))
        samples[3] += outlier
        counts = torch.from_numpy(rng.integers(1, 4, 100)).float()
        for normalizer in both:
            normalizer.update([normalizer.measure(samples, counts)])
    torch.testing.assert_close(both[0](samples), both[1](samples))


def test_tanh_is_exact_to_rounding_and_keeps_nan():
    x = np.array([*np.linspace(-12, 12, 100_001), 1e-30, np.inf, -np.inf, np.nan], np.float32)
    y = x.copy()
    Program().add(layers.tanh, 1, len(y), y)()
    np.testing.assert_allclose(y, np.tanh(x.astype(float)), rtol=5e-7)


@pytest.mark.parametrize(
    ("env", "options", "why"),
    [
        (Match, {}, "compiled kernels"),
        (Match, {"memory": "gru", "threads": 16}, "compiled kernels"),
        (Aim, {"policy.deviation": "gsde"}, "torch: kernels do not serve policy.deviation gsde"),
        (Sprite, {"encoder": "impala"}, "torch: kernels do not serve the encoder impala"),
    ],
)
def test_a_run_says_which_path_it_took(env, options, why):
    run = train(env, total_steps=64, **options)
    assert f"The network runs in {why}" in Path(run, "console.log").read_text()


def test_kernels_that_cannot_serve_are_refused():
    with pytest.raises(outrider.UsageError, match="kernels do not serve the encoder impala"):
        plan(Sprite, encoder="impala", speed={"kernels": True})


@pytest.mark.parametrize("first", [True, False])
def test_a_checkpoint_goes_on_along_the_other_path(first):
    train(Aim, "both", speed={"kernels": first}, callback=lambda row: row["step"] < 128)
    outrider.resume("both", speed={"kernels": not first}, quiet=True)
    train(Aim, "one", speed={"kernels": first})
    assert [row["step"] for row in rows("both")] == [64, 128, 192]
    one, both = (saved(run)["trainer"]["optimizers"]["network"] for run in ("one", "both"))
    assert all(is_alike(name, both[name], one[name]) for name in one)
