"""Each fast path gives the outputs and gradients of the plain one."""

import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import pytest
import tomli_w
import torch
from helpers import assert_same_run, experience_of, plan, train, trainer_for, untimed
from torch import nn
from toys import Aim, Masked, Match, Sprite

import outrider
from outrider.fast import gpu
from outrider.fast.torch_engine import Bfloat16Trunk, FastTorchEngine
from outrider.learn.phase import TorchEpoch
from outrider.nets.actor_critic import Trunk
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
        ("ALE/MontezumaRevenge-v5", {"bonus": "count", "num_envs": 2, "rollout.warmup_steps": 8}),
        ("MiniGrid-Fetch-5x5-N2-v0", {"memory": "gru", "network.sequence_length": 4}),
        (lambda: Masked("observation"), {"algo": "vpg"}),
        (Sprite, {"encoder": "impala"}),
    ],
)
def test_sharing_and_slicing_change_no_gradient(env, settings):
    fast = {"slice_size": 12}
    assert_near(gradients(env, fast, **settings), gradients(env, PLAIN, **settings))


@pytest.fixture
def compiled_as_on_a_gpu(monkeypatch):
    """From the call on, a CPU's torch engine compiles, with this in the place of torch.compile."""

    class Compiling(FastTorchEngine):
        def __init__(self, config, spaces, say):
            super().__init__(config, spaces, say)
            self.compiler = gpu.Compiler(False, cache(say))

    def use(compile):
        monkeypatch.setattr(torch, "compile", compile)
        monkeypatch.setattr("outrider.fast.choice.FastTorchEngine", Compiling)

    return use


def test_a_gpus_compiled_functions_give_the_eager_run_bit_for_bit(compiled_as_on_a_gpu):
    settings = {"bonus": "rnd", "memory": "lstm", "network.sequence_length": 2, "total_steps": 128}
    eager = train(Masked, "eager", speed={"kernels": False}, **settings)
    compiled_as_on_a_gpu(lambda graph, mode, **_: graph)
    compiled = train(Masked, "compiled", speed={"kernels": False}, **settings)
    assert "without compilation" not in (compiled.dir / "console.log").read_text()
    assert_same_run(compiled, eager)


def test_the_gpus_compiler_builds_each_function_once_and_its_failure_is_caught(
    compiled_as_on_a_gpu, capsys
):
    graphs, real = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        if len(graphs) > 1:
            raise RuntimeError("no triton")
        return graph

    compiled_as_on_a_gpu(lambda graph, mode, **more: real(graph, backend=backend, **more))
    with trainer_for(Match, speed={"kernels": False}) as trainer:
        trainer.update(0, 64)
    assert len(graphs) == 2  # the acting step, and the gradient
    assert capsys.readouterr().out.count("Running without compilation") == 1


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
