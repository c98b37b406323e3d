"""Each fast path gives the outputs and gradients of the plain one."""

import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import torch
from helpers import assert_same_run, experience_of, plan, train, trainer_for, untimed
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from toys import Aim, Masked, Sprite

import outrider
from outrider.fast.patches import SharedPatchStack, convolve_distinct
from outrider.fast.torch_engine import Bfloat16Trunk
from outrider.fast.windows import number_windows
from outrider.learn.phase import TorchEpoch
from outrider.nets.actor_critic import Trunk
from outrider.nets.convolutions import NATURE, ConvStack, small_convs, tiled_convs
from outrider.settings.learning import NetworkSettings

PLAIN = {"fast_paths": False, "slice_size": 4096}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def gradients(env, speed, **settings):
    """The rollout, and each phase's first gradient and loss terms, in torch."""
    speed = speed if speed is PLAIN else {"kernels": False, **speed}
    with trainer_for(env, speed=speed, **settings) as trainer:
        experience = experience_of(trainer)
        rollout = experience.rollout
        results = [rollout.actions, rollout.values, torch.from_numpy(experience.rewards)]
        for phase in trainer.phases:
            results += TorchEpoch(phase).accumulate(next(phase.minibatches(experience)))
    return [each.cpu() for each in results]


def assert_near(fast, plain):
    for one, other in zip(fast, plain, strict=True):
        assert (one - other).norm() <= 1e-3 * other.norm()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("ALE/MontezumaRevenge-v5", {"num_envs": 2, "rollout.warmup_steps": 8}),
        ("MiniGrid-Fetch-5x5-N2-v0", {"memory": "gru", "network.sequence_length": 4}),
        (lambda: Masked("observation"), {"algo": "vpg"}),
        (Sprite, {"encoder": "impala"}),
    ],
)
def test_sharing_and_slicing_change_no_gradient(env, settings):
    fast = {"slice_size": 12}
    assert_near(gradients(env, fast, **settings), gradients(env, PLAIN, **settings))


def tiled(batch, shape, tile, dtype):
    rng = np.random.default_rng(0)
    tiles = rng.integers(0, 2, (batch, 1, -(-shape[1] // tile), -(-shape[2] // tile)))
    tiles = tiles * (rng.random(tiles.shape) < 0.05)
    pixels = tiles.repeat(tile, 2).repeat(tile, 3)[..., : shape[1], : shape[2]]
    return torch.from_numpy((pixels * np.arange(1, shape[0] + 1)[:, None, None]).astype(dtype))


class AsFloats(nn.Module):
    def forward(self, values):
        return values.double()


@pytest.mark.parametrize(
    ("shape", "tile", "dtype", "convs"),
    [
        ((4, 84, 84), 12, np.uint8, NATURE),
        ((3, 63, 50), 9, np.uint8, NATURE),
        ((1, 84, 84), 12, np.float32, NATURE),
        ((3, 64, 64), 7, np.uint8, tiled_convs(7)),
        ((3, 7, 7), 1, np.uint8, small_convs(7)),
        ((2, 37, 41), 6, np.uint8, small_convs(37)),
    ],
)
def test_shared_patches_equal_dense_convolutions(shape, tile, dtype, convs):
    images, stack = (
        tiled(64, shape, tile, dtype),
        SharedPatchStack(AsFloats(), shape[0], convs).double(),
    )
    assert convolve_distinct(images, stack)[1] >= 2
    stack.convs[0].bias.data[::2] = -1e6  # channels that never respond
    results = []
    for convolve in (partial(ConvStack.forward, stack), stack):
        features = convolve(images)
        weights = torch.linspace(-1, 1, features.numel()).view(features.shape)
        results.append([features, *torch.autograd.grad(features, stack.parameters(), weights)])
    torch.testing.assert_close(*results)


def test_noise_takes_the_dense_path():
    stack, noise = ConvStack(AsFloats(), 4, NATURE), torch.randint(256, (8, 4, 84, 84)).byte()
    assert convolve_distinct(noise, stack)[1] == 0


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 3))
def test_windows_are_numbered_alike_exactly_when_equal(seed, side, stride):
    words = np.random.default_rng(seed).integers(-1, 1, (3, 2, 7, 6)).astype(np.int32)
    numbers, windows = number_windows(words, side, side, stride, stride, 1.0)
    every = np.lib.stride_tricks.sliding_window_view(words, (side, side), (2, 3))
    every = every[:, :, ::stride, ::stride].transpose(0, 2, 3, 1, 4, 5)
    np.testing.assert_array_equal(windows[numbers], every.reshape(*numbers.shape, -1))
    assert len(np.unique(windows, axis=0)) == len(windows)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Masked, {"memory": "lstm", "bonus": "rnd"}),
        (Aim, {"algo": "vpg", "policy.deviation": "gsde"}),
    ],
)
def test_a_trace_gives_the_eager_run_bit_for_bit(env, settings):
    traced = train(env, "traced", speed={"trace": True}, **settings)
    assert "without compilation" not in (traced.dir / "console.log").read_text()
    assert_same_run(
        traced,
        train(env, "eager", speed={"trace": False, "kernels": False}, **settings),
    )


WITHOUT_THE_FOLDER = """import sys, outrider
sys.modules["outrider.fast"] = None
outrider.evaluate(outrider.train(config="plain.toml", run_dir="plain", quiet=True), 1)"""


@pytest.mark.parametrize("env", ["MiniGrid-Fetch-5x5-N2-v0", "Pendulum-v1"])
def test_without_the_folder_a_run_is_the_same_but_for_rounding(env):
    fast = train(env, epochs=2, **{"speed.trace": env == "Pendulum-v1"})
    config = tomllib.loads((fast.dir / "config.toml").read_text())
    Path("plain.toml").write_text(tomli_w.dumps({**config, "speed": {"fast_paths": False}}))
    subprocess.run([sys.executable, "-c", WITHOUT_THE_FOLDER], check=True)
    for ours, theirs in zip(untimed(fast), untimed("plain"), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-4)


def test_only_a_long_run_is_traced():
    for steps, is_traced in (("5M", True), ("1k", False)):
        made = plan("CartPole-v1", total_steps=steps, device="cpu", speed={"kernels": False})
        assert made.config.speed.trace == is_traced


@pytest.mark.parametrize("name", ["compile", "bfloat16"])
def test_a_gpus_setting_is_refused_on_a_cpu(name):
    with pytest.raises(outrider.UsageError, match="it needs a GPU"):
        plan(Aim, device="cpu", speed={name: True})


def test_a_bfloat16_trunk_gives_nearly_the_same_floats():
    features, layer = torch.rand(5, 8), nn.Linear(8, 8)

    def encoder(observations):
        return layer(observations["x"])

    plain, short = (kind(encoder, 8, NetworkSettings()) for kind in (Trunk, Bfloat16Trunk))
    exact, rounded = plain.encode({"x": features}), short.encode({"x": features})
    assert rounded.dtype == torch.float32 and 0 < (rounded - exact).abs().max() < 0.05


@needs_cuda
@pytest.mark.parametrize("settings", [{"bonus": "count"}, {"memory": "lstm"}])
def test_cuda_gives_the_cpus_gradients(settings, monkeypatch):
    monkeypatch.setattr("torch.backends.cudnn.allow_tf32", False)
    assert_near(*(gradients(Sprite, {}, device=each, **settings) for each in ("cuda", "cpu")))


@needs_cuda
@pytest.mark.parametrize("speed", [{}, {"cuda_graphs": True}, {"bfloat16": True}])
def test_a_cuda_run_resumes_on_the_cpu(speed):
    run = train(Sprite, device="cuda", speed=speed, callback=lambda _: False)
    assert "without compilation" not in (run.dir / "console.log").read_text()
    assert outrider.resume(run, device="cpu", quiet=True).summary["steps"] == 192
