"""What planning decides. Nothing here trains, or steps an environment."""

from dataclasses import FrozenInstanceError
from pathlib import Path

import pytest
from helpers import SMALL, plan
from toys import Aim, Match, Sprite

from outrider import UsageError
from outrider.config.keys import values_of
from outrider.config.layers import Layer
from outrider.experiment.draft import draft_resumed
from outrider.experiment.machine import Machine
from outrider.system.machine import RankInfo

SERVER = Machine(64, 10**11, gpus=2, gpu_memory=lambda _: 10**10)
LAPTOP = Machine(cpus=4, memory=16 * 10**9)


def resumed(step=128, machine=LAPTOP, stored=None, **given):
    """The draft of a run of 640 steps that resumes with the `given` settings."""
    settings = values_of(plan(Match, **SMALL, total_steps=640).config) | (stored or {})
    layers = [Layer.from_checkpoint(settings)], [Layer.of(given, "the arguments")]
    return draft_resumed(*layers, step, machine, Path("run"))


def test_a_plan_is_frozen_and_holds_its_notices_unprinted(capsys):
    planned = plan(Match(), num_envs=3)
    assert planned.notices[0].text.startswith("PPO on ")
    (warning,) = [notice.text for notice in planned.notices if notice.is_warning]
    assert warning.startswith("num_envs is 1 and not 3")
    assert capsys.readouterr() == ("", "")
    with pytest.raises(FrozenInstanceError):
        planned.processes = 2


@pytest.mark.parametrize(
    ("machine", "settings", "chosen"),
    [
        (LAPTOP, {}, ("cpu", 4, 1)),
        (LAPTOP, {"workers": 2}, ("cpu", 2, 2)),
        (Machine(8, 10**10, has_mps=True), {"network.hidden": "256"}, ("mps", 8, 1)),
        (SERVER, {"network.hidden": "256"}, ("cuda", 16, 1)),
        (
            Machine(8, 10**10, rank=RankInfo(0, size=8, local_rank=0, local_size=4)),
            {},
            ("cpu", 2, 8),
        ),
    ],
)
def test_the_device_threads_and_workers_follow_the_machine(machine, settings, chosen):
    config = plan(Match, machine=machine, **settings).config
    assert (config.run.device, config.run.threads, config.parallel.workers) == chosen


@pytest.mark.parametrize(
    ("env", "settings", "device"),
    [
        (Match, {}, "cpu"),
        ("MiniGrid-Empty-5x5-v0", {"memory": "gru"}, "cpu"),
        (Match, {"memory": "gru", "network.memory_size": 512}, "cuda"),
        (Match, {"network.critic_hidden": "512"}, "cuda"),
        (Sprite, {}, "cuda"),
        (Match, {"num_envs": 512}, "cuda"),
        (Aim, {"policy.deviation": "gsde"}, "cuda"),
        (Match, {"speed.bfloat16": True}, "cuda"),
        (Match, {"device": "cuda"}, "cuda"),
    ],
)
def test_a_gpu_is_passed_over_where_kernels_are_quicker(env, settings, device):
    planned = plan(env, machine=SERVER, **settings)
    assert planned.config.run.device == device
    assert any("--device cuda" in each.text for each in planned.notices) == (device == "cpu")


def test_workers_that_cost_speed_are_pointed_out():
    def is_told(**settings):
        told = plan("CartPole-v1", machine=LAPTOP, **settings).notices
        return any("exchange a gradient at every minibatch" in notice.text for notice in told)

    assert is_told(workers=2) and not is_told()


@pytest.mark.parametrize("change", [{"seed": 1}, {"gamma": 0.5}, {"bonus": "rnd"}, {"num_envs": 2}])
def test_a_contradiction_is_refused_by_name(change):
    with pytest.raises(UsageError, match=f"{next(iter(change))}.* but the run in run has"):
        resumed(**change)


def test_a_resume_accepts_what_the_run_was_started_with():
    config = resumed(minibatch_size=128, encoder="auto").config  # the minibatch had to shrink
    assert (config.ppo.minibatch_size, config.network.encoder) == (64, "mlp")


def test_a_smaller_budget_is_never_taken_silently():
    with pytest.raises(UsageError, match="at step 128 of 640"):
        resumed(total_steps=100)
    for step, budget, words in [(128, 256, "falls from 640 steps to 256"), (640, 640, "keeps its")]:
        draft = resumed(step, total_steps=256)
        assert draft.config.run.total_steps == budget and words in draft.warnings[0]
    assert not resumed(total_steps=1000).warnings


def test_what_suited_other_hardware_is_chosen_anew():
    on_gpu = {"run.device": "cuda", "speed.slice_size": 8192}
    config = resumed(stored=on_gpu).config
    assert (config.run.device, config.speed.slice_size) == ("cpu", None)
    config = resumed(stored=on_gpu, machine=Machine(4, 10**10, gpus=1)).config
    assert (config.run.device, config.speed.slice_size) == ("cuda", 8192)
    config = resumed(stored={"speed.slice_size": 64}, machine=SERVER, device="auto").config
    assert (config.run.device, config.speed.slice_size) == ("cpu", 64)
    config = resumed(machine=Machine(4, 10**10, rank=RankInfo(0, 2, 0, 2))).config
    assert (config.parallel.workers, config.run.threads) == (2, None)
