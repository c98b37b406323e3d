"""A device gives what the CPU does, and is seldom waited for. test_stand_in.py runs this file."""

from collections import Counter
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_run, experience_of, saved, train, trainer_for, untimed
from stand_in import NAME, transfers
from toys import Aim, Match, Noise
from vectors import KINDS

import outrider
from outrider.envs.hover import Hover

EYE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
MIXED = spaces.Dict(
    eye=EYE, room=spaces.Discrete(3), note=spaces.Text(20), place=Match().observation_space
)
SHORT = {"num_steps": 8, "total_steps": 64, "epochs": 2, "minibatch_size": 16}
QUICK = {**SHORT, "rollout.warmup_steps": 4}
HOST = {
    "choices": (Match, {"ppo.value_clip": 0.2, "recompute_advantages": True, "frame_stack": 2}),
    "gSDE": (Aim, {"policy": {"deviation": "gsde", "resample_every": 3}, "bonus": "rnd"}),
    "memory": (Aim, {"memory": "lstm", "bonus": "rnd", "algo": "vpg"}),
    "pictures": (partial(Noise, MIXED), {"ppo.augmentation": "drac", "bonus": "count"}),
    "next-step vector": (KINDS["wrapped"], {"bonus": "count"}),
}


def hover(device):
    return partial(Hover, device=device)


def counted(owner, method):
    """The transfers between each call of a method and the next."""
    marks, original = [], getattr(owner, method)

    def marking(*arguments):
        marks.append(transfers.copy())
        return original(*arguments)

    setattr(owner, method, marking)
    return lambda: [after - before for before, after in pairwise(marks)]


def assert_alike(one, other):
    for row, expected in zip(untimed(one), untimed(other), strict=True):
        assert row == pytest.approx(expected, rel=2e-3, abs=1e-4)


def test_the_stand_in_refuses_mixed_devices_and_counts():
    before, there = transfers.copy(), torch.ones(2).to(NAME)
    with pytest.raises(RuntimeError, match="both"):
        there + torch.ones(2)
    with pytest.raises(RuntimeError):
        there.numpy()
    assert (there * torch.tensor(2.0)).sum().item() == 4 and there[there > 0].tolist() == [1, 1]
    assert transfers - before == Counter({"blocking upload": 1, "read": 3})


@pytest.mark.parametrize(("env", "settings"), HOST.values(), ids=HOST)
def test_a_host_simulator_learns_as_on_the_cpu(env, settings):
    settings = {**QUICK, **settings}
    if env is KINDS["wrapped"]:  # noise is drawn ahead for more steps than are taken
        settings["total_steps"] = 32
    cpu = train(env, "cpu", **settings, speed={"fast_paths": False})
    assert_alike(train(env, device=NAME, **settings), cpu)


@pytest.mark.parametrize(
    "settings", [{}, {"memory": "gru", "bonus": "count", "ppo.learning_rate_schedule": "kl"}]
)
def test_a_batched_simulator_learns_as_on_the_cpu_and_resumes_exactly(settings):
    settings = {**QUICK, **settings, "network.hidden": "16"}
    cpu = train(hover("cpu"), "cpu", **settings, speed={"fast_paths": False})
    assert_alike(whole := train(hover(NAME), "whole", device=NAME, **settings), cpu)
    parts = train(hover(NAME), "parts", device=NAME, callback=lambda _: False, **settings)
    assert_same_run(whole, outrider.resume(parts, quiet=True))


def test_the_network_and_the_simulator_may_be_on_different_devices():
    cpu = train(hover("cpu"), "cpu", **QUICK, speed={"fast_paths": False})
    assert_alike(train(hover(NAME), "simulator", **QUICK, speed={"fast_paths": False}), cpu)
    assert_alike(train(hover("cpu"), "network", device=NAME, **QUICK), cpu)


def test_a_run_is_evaluated_and_used_on_either_device():
    evaluated = {"eval_every": 32, "eval.episodes": 2, "speed.fast_paths": False}
    run = train(hover(NAME), device=NAME, **QUICK, **evaluated)
    scores = [outrider.evaluate(run, device=each) for each in (NAME, "cpu")]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3) and "eval/return_mean" in untimed(run)[0]
    seen = np.ones(6, np.float32)
    actions = [outrider.load(run, device=e, seed=0).predict(seen)[0] for e in (NAME, "cpu")]
    np.testing.assert_allclose(*actions, atol=1e-6)
    outrider.resume(run, device="cpu", total_steps=96, quiet=True)
    assert saved(run)["step"] == 96


@pytest.mark.parametrize(
    "settings", [{}, {"memory": "lstm", "policy.deviation": "gsde", "frame_stack": 2}]
)
def test_a_step_of_a_batched_simulator_transfers_nothing(settings):
    settings = {**settings, "num_steps": 32, "rollout.warmup_steps": 1}
    with trainer_for(hover(NAME), device=NAME, **settings) as trainer:
        steps = counted(trainer.collector.envs.simulator, "step")
        rollout = trainer.collector.collect()
    assert rollout.episodes and steps() == [Counter()] * 31
    assert rollout.actions.device.type == rollout.pool.device.type == NAME


@pytest.mark.parametrize(("env", "settings"), HOST.values(), ids=HOST)
def test_a_host_step_has_one_upload_and_one_read_and_an_epoch_waits_only_at_its_end(env, settings):
    with trainer_for(env, device=NAME, **{**QUICK, "num_steps": 16, **settings}) as trainer:
        steps = counted(trainer.collector.envs, "step")
        experience = experience_of(trainer)
        assert experience.rollout.episodes and len(steps()) >= 15
        assert all(each == Counter(upload=1, read=1) for each in steps())
        for phase in trainer.phases:
            before = transfers.copy()
            phase.epoch(experience)
            assert (transfers - before)["read"] == 1 and not (transfers - before)["blocking upload"]
