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
from gymnasium import spaces
from helpers import assert_same_run, experience_of, plan, rows, saved, train, trainer_for, untimed
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from toys import Aim, Masked, Noise, Sprite

import outrider
from outrider.fast.patches import convolve_distinct, convolve_shared
from outrider.fast.tracing import has_compiler
from outrider.fast.windows import number_windows
from outrider.fast.zeros import active_part
from outrider.nets.convolutions import NATURE, ConvStack, small_convs, tiled_convs

PLAIN = {"fast_paths": False, "slice_size": 4096}
OFF = dict.fromkeys(("distinct_observations", "shared_patches", "onednn", "skip_zeros"), False)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def gradients(env, speed, **settings):
    """The rollout, and each phase's first gradient and loss terms, in torch."""
    speed = speed if speed is PLAIN else {"kernels": False, **speed}
    with trainer_for(env, speed=speed, **settings) as trainer:
        experience = experience_of(trainer)
        rollout = experience.rollout
        results = [rollout.actions, rollout.values, torch.from_numpy(experience.rewards)]
        for phase in trainer.phases:
            results += phase._accumulate(next(phase.minibatches(experience)))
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
    fast = {"distinct_observations": True, "shared_patches": True, "slice_size": 12}
    assert_near(gradients(env, fast, **settings), gradients(env, PLAIN, **settings))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
def test_onednn_changes_no_gradient(monkeypatch):
    monkeypatch.setattr("outrider.fast.products.MIN_MULTIPLICATIONS", 0)
    with torch.profiler.profile() as profile:
        fast = gradients(Sprite, {"onednn": True}, bonus="rnd")
    assert any("mkldnn::_linear_pointwise" in event.key for event in profile.key_averages())
    assert_near(fast, gradients(Sprite, PLAIN, bonus="rnd"))


@pytest.mark.parametrize(
    ("env", "onednn", "is_skipping"),
    [
        ("ALE/Pong-v5", False, True),
        ("ALE/Pong-v5", True, True),
        ("BabyAI-GoToObj-v0", False, False),
    ],
)
def test_skipping_zeros_changes_no_gradient(env, onednn, is_skipping, monkeypatch):
    narrowed = []

    def watched(features, *others):
        factors = active_part(features, *others)
        narrowed.append(factors[0].shape[1] < features.shape[1])
        return factors

    monkeypatch.setattr("outrider.fast.zeros.MAX_ACTIVE_FEATURES", 1)
    monkeypatch.setattr("outrider.fast.zeros.active_part", watched)
    fast = gradients(env, {**OFF, "skip_zeros": True, "onednn": onednn}, num_envs=2)
    assert any(narrowed) == is_skipping  # a mission's features have not been through a ReLU
    assert_near(fast, gradients(env, PLAIN, num_envs=2))


def test_skipping_zeros_hides_no_nan():
    features = torch.zeros(2, 8)
    features[0, 5] = torch.nan
    assert active_part(features, torch.ones(8, 3), 0, False)[0].isnan().any()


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
    images, stack = tiled(64, shape, tile, dtype), ConvStack(AsFloats(), shape[0], convs).double()
    assert convolve_distinct(images, stack)[1] >= 2
    stack.convs[0].bias.data[::2] = -1e6  # channels that never respond
    results = []
    for convolve in (stack, *(partial(convolve_shared, stack, skip, False) for skip in (0, 1))):
        features = convolve(images)
        weights = torch.linspace(-1, 1, features.numel()).view(features.shape)
        results.append([features, *torch.autograd.grad(features, stack.parameters(), weights)])
    torch.testing.assert_close(results[1:], results[:1] * 2)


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
        train(env, "eager", speed={"trace": False, "onednn": False, "kernels": False}, **settings),
    )


@pytest.mark.skipif(not has_compiler(), reason="no C++ compiler")
def test_compiled_training_equals_eager_is_cached_and_resumes_exactly():
    def make():
        return Noise(None, spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]))

    settings = {"minibatch_size": 32, "epochs": 2, "ppo.clip_schedule": "linear"}
    eager = train(make, "eager", **settings)
    compiled = train(make, "compiled", speed={"compile": True}, **settings)
    assert "without compilation" not in (compiled.dir / "console.log").read_text()
    for ours, theirs in zip(untimed(compiled), untimed(eager), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    weights = [saved(run)["trainer"]["network"] for run in (compiled, eager)]
    for name in filter(lambda name: "extra_state" not in name, weights[0]):
        torch.testing.assert_close(weights[0][name], weights[1][name], atol=1e-5, rtol=1e-4)

    train(make, "parts", speed={"compile": True}, callback=lambda _: False, **settings)
    outrider.resume("parts", quiet=True)
    assert "Compiling" not in Path("parts/console.log").read_text()
    assert_same_run("compiled", "parts")


def test_without_a_compiler_there_is_one_line_of_notice(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    run = train(Aim, speed={"compile": True}, **{"network.hidden": 7})
    assert (run.dir / "console.log").read_text().count("no C++ compiler") == 1
    assert len(rows(run)) == 3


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


def test_only_a_long_run_is_compiled():
    for steps, is_compiled in (("5M", True), ("10k", False)):
        made = plan("CartPole-v1", total_steps=steps, device="cpu", speed={"kernels": False})
        assert made.config.speed.compile == is_compiled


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
