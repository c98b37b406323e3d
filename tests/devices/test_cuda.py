"""On a real GPU, a run is the CPU's but for rounding, and graphs and resumes change nothing."""

from functools import partial

import numpy as np
import pytest
import torch
from agents.games import RockPaperScissors
from gymnasium import spaces
from helpers import assert_same_run, train, trainer_for, untimed
from toys import Aim, Masked, Match, Noise, Sprite
from vectors import KINDS

import outrider
from outrider.envs.hover import Hover
from outrider.fast.graphs import Graphed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="`make gpu` runs these")
EYE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
MIXED = spaces.Dict(eye=EYE, room=spaces.Discrete(3), note=spaces.Text(20))
QUICK = {"num_steps": 8, "total_steps": 128, "epochs": 2, "minibatch_size": 16}
QUICK |= {"eval_every": 64, "eval.episodes": 2}
CASES = {
    "choices": (Match, {"ppo.clip_schedule": "linear", "ppo.separate_optimizers": True}),
    "slices": (Match, {"minibatch_size": 12, "speed.slice_size": 5, "frame_stack": 2}),
    "masks": (partial(Masked, "observation"), {"memory": "gru", "imitation.weight": 0.5}),
    "gSDE": (Aim, {"policy.deviation": "gsde", "bonus": "rnd"}),
    "VPG": (Aim, {"algo": "vpg", "memory": "lstm", "bonus": "tiling"}),
    "words": (partial(Noise, MIXED), {"ppo.augmentation": "drac", "bonus": "count"}),
    "patches": (Sprite, {"bonus": "patches", "ppo.optimizer": "soap"}),
    "impala": (Sprite, {"encoder": "impala", "network.layer_norm": True}),
    "grid": ("MiniGrid-Fetch-5x5-N2-v0", {"backend": "gymnasium"}),
    "vector": (KINDS["wrapped"], {"total_steps": 32, "eval_every": 0, "eval.episodes": None}),
    "batched": (Hover, {}),
    "self-play": (RockPaperScissors, {"memory": "gru"}),
    "scouting": ("outrider/DeepChain-v0", {"scout": 2000, "total_steps": 2128}),
}
each_case = pytest.mark.parametrize(("env", "own"), CASES.values(), ids=CASES)


def run(env, own, run_dir, device="cuda", **more):
    settings = {key: value for key, value in (QUICK | own).items() if value is not None}
    env = partial(Hover, device=device) if env is Hover else env
    return train(env, run_dir, device=device, **settings, **more)


@pytest.fixture
def recordings(monkeypatch):
    """Whether each function, for each shape that it was given, became a graph."""
    made, make = [], Graphed.__init__
    monkeypatch.setattr(Graphed, "__init__", lambda *given: made.append(given[0]) or make(*given))
    return lambda: [bool(each) for graphed in made for each in graphed.recordings.values()]


@each_case
def test_the_first_update_is_the_cpus_but_for_rounding(env, own, monkeypatch):
    monkeypatch.setattr("torch.backends.cudnn.allow_tf32", False)
    runs = run(env, own, "cuda"), run(env, own | {"speed.fast_paths": False}, "cpu", "cpu")
    ours, theirs = (next(row for row in untimed(each) if "train/entropy" in row) for each in runs)
    assert ours == pytest.approx(theirs, rel=0.02, abs=1e-3)


@each_case
def test_graphs_change_no_bit_and_neither_does_a_resume(env, own, recordings):
    whole = run(env, own, "whole")
    assert recordings() and all(recordings())
    assert_same_run(whole, run(env, own | {"speed.cuda_graphs": False}, "eager"))
    run(env, own, "parts", callback=lambda metrics: "train/entropy" not in metrics)
    assert_same_run(whole, run(env, own, "parts", resume="auto"))


@pytest.mark.parametrize("speed", [{}, {"bfloat16": True}])
def test_a_run_is_used_and_resumed_on_the_cpu(speed):
    made = train(Sprite, device="cuda", speed=speed, callback=lambda _: False)
    seen = Sprite().reset(seed=0)[0]
    values = [outrider.load(made, device=each).value(seen) for each in ("cuda", "cpu")]
    assert values[0] == pytest.approx(values[1], abs=0.01)
    assert outrider.evaluate(made, 2, device="cuda")["length_mean"] == 7
    assert outrider.resume(made, device="cpu", quiet=True).summary["steps"] == 192


def test_a_graph_reads_new_arguments_and_keeps_old_results():
    total, calls = torch.zeros((), device="cuda"), []

    def add(values):
        calls.append(len(values))
        return total.add_(values.sum())

    graphed = Graphed(add, total.device)
    results = [graphed(torch.full((size,), n + 1.0).cuda()) for n, size in enumerate([1, 1, 2, 1])]
    assert [each.item() for each in results] == [1, 3, 9, 13] and calls == [1, 1, 2, 2]


def test_a_function_that_waits_for_the_gpu_is_called_as_usual(recordings):
    graphed = Graphed(lambda values: values * values.sum().item(), torch.device("cuda"))
    assert [graphed(torch.tensor([n]).cuda()).item() for n in (2.0, 3.0)] == [4, 9]
    assert recordings() == [False] and torch.randn(2, device="cuda").isfinite().all()


def test_neither_a_users_code_nor_an_evaluation_is_a_graph(recordings):
    train(Match, "own", device="cuda", surrogate=lambda ratio, advantages, clip: ratio * advantages)
    assert not recordings()
    outrider.evaluate(train(Match, device="cuda", eval_every=64), 2)
    assert recordings() == [True] * 3  # training's gradient, descent and acting


def test_a_gradient_that_is_kept_from_another_stream_breaks_no_graph():
    with trainer_for(Match, device="cuda") as trainer:
        kept = sum(weight.sum() for weight in trainer.network.parameters())
        trainer.update(0, 64)
    assert kept.grad_fn and torch.randn(2, device="cuda").isfinite().all()


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_two_workers_learn_on_it(mode):
    made = train(Match, device="cuda", workers=2, worker_mode=mode, total_steps=8192)
    assert outrider.evaluate(made, 20)["return_mean"] > 6  # of 8
