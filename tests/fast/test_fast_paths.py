"""Each fast path gives the outputs and gradients of the plain one."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
import torch
from helpers import experience_of, plan, train, trainer_for, untimed
from torch import nn
from toys import Aim, Masked, Sprite

import outrider
from outrider.fast.torch_engine import Bfloat16Trunk
from outrider.learn.phase import TorchEpoch
from outrider.nets.actor_critic import Trunk
from outrider.settings.learning import NetworkSettings

PLAIN = {"fast_paths": False, "slice_size": 4096}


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
        ("ALE/MontezumaRevenge-v5", {"bonus": "count", "num_envs": 2, "rollout.warmup_steps": 8}),
        ("MiniGrid-Fetch-5x5-N2-v0", {"memory": "gru", "network.sequence_length": 4}),
        (lambda: Masked("observation"), {"algo": "vpg"}),
        (Sprite, {"encoder": "impala"}),
    ],
)
def test_sharing_and_slicing_change_no_gradient(env, settings):
    fast = {"slice_size": 12}
    assert_near(gradients(env, fast, **settings), gradients(env, PLAIN, **settings))


WITHOUT_THE_FOLDER = """import sys, outrider
sys.modules["outrider.fast"] = None
outrider.evaluate(outrider.train(config="plain.toml", run_dir="plain", quiet=True), 1)"""


@pytest.mark.parametrize("env", ["MiniGrid-Fetch-5x5-N2-v0", "Pendulum-v1"])
def test_without_the_folder_a_run_is_the_same_but_for_rounding(env):
    fast = train(env, epochs=2)
    config = tomllib.loads((fast.dir / "config.toml").read_text())
    Path("plain.toml").write_text(tomli_w.dumps({**config, "speed": {"fast_paths": False}}))
    subprocess.run([sys.executable, "-c", WITHOUT_THE_FOLDER], check=True)
    for ours, theirs in zip(untimed(fast), untimed("plain"), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-4)


def test_bfloat16_is_refused_on_a_cpu():
    with pytest.raises(outrider.UsageError, match="it needs a GPU"):
        plan(Aim, device="cpu", speed={"bfloat16": True})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="`make gpu` runs these")
@pytest.mark.parametrize("settings", [{"bonus": "count"}, {"memory": "lstm"}])
def test_cuda_gives_the_cpus_gradients(settings, monkeypatch):
    monkeypatch.setattr("torch.backends.cudnn.allow_tf32", False)
    assert_near(*(gradients(Sprite, {}, device=each, **settings) for each in ("cuda", "cpu")))


def test_a_bfloat16_trunk_gives_nearly_the_same_floats():
    features, layer = torch.rand(5, 8), nn.Linear(8, 8)

    def encoder(observations):
        return layer(observations["x"])

    plain, short = (kind(encoder, 8, NetworkSettings()) for kind in (Trunk, Bfloat16Trunk))
    exact, rounded = plain.encode({"x": features}), short.encode({"x": features})
    assert rounded.dtype == torch.float32 and 0 < (rounded - exact).abs().max() < 0.05
