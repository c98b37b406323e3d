"""Other policy objectives, and the learning rate that follows the KL estimate."""

from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import assert_same_run, rows, saved, train
from toys import Aim, Match

import outrider
from outrider.learn.losses import spo_surrogate
from outrider.learn.schedules import rate_for_kl

PLAIN = {"speed": {"fast_paths": False}}


def penalised(ratio, advantages, clip, power=2):
    return ratio * advantages - advantages.abs() * (ratio - 1).abs() ** power / (2 * clip)


def test_spo_by_hand():
    ratio, advantages = (
        torch.tensor([1.2, 0.8, 1.5], requires_grad=True),
        torch.tensor([2, -1, 1.0]),
    )
    loss = spo_surrogate(ratio, advantages, torch.tensor(0.2))
    assert loss.item() == pytest.approx(-((2.4 - 0.2) + (-0.8 - 0.1) + (1.5 - 0.625)) / 3)
    loss.backward()  # at rest on the edge of the range, and pulled back from beyond it
    assert ratio.grad.tolist() == pytest.approx([0, 0, 0.5], abs=1e-6)


def test_a_users_objective_is_maximised_with_the_scheduled_clip_and_its_keywords():
    def weights(name, surrogate, **more):
        ppo = {"surrogate": surrogate, "clip_schedule": "linear"}
        train(Match, name, ppo=ppo, learning_rate=0.01, **more)
        return torch.nn.utils.parameters_to_vector(outrider.load(name).module.parameters())

    spo = weights("spo", "spo", **PLAIN)
    assert weights("own", penalised).allclose(spo, atol=1e-4)
    assert weights("fast", "spo").allclose(spo, atol=1e-4)
    assert not weights("clip", "clip").allclose(spo, atol=1e-3)
    assert not weights("other", partial(penalised, power=4)).allclose(spo, atol=1e-3)
    assert saved("other")["config"]["ppo.surrogate"] == f"{__name__}:penalised(power=4)"


def test_spo_learns():
    assert train(Match, surrogate="spo", total_steps=2048).summary["return_mean"] > 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"surrogate": lambda ratio: ratio}, r"cannot be called with \(ratio, advantages\)"),
        ({"surrogate": lambda ratio, advantages: advantages}, "computed from the ratio"),
        ({"surrogate": lambda ratio, advantages: ratio[:, None] * advantages}, "each step's"),
        ({"surrogate": "sop"}, "clip, spo or module:function"),
        ({"surrogate": "spo", "algo": "vpg"}, "needs --algo ppo"),
        ({"ppo": {"desired_kl": 0.1}}, "needs --ppo.learning-rate-schedule kl"),
        ({"ppo": {"learning_rate_schedule": "kl"}, "worker_mode": "async"}, "others' steps"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(outrider.UsageError, match=message):
        train(Match, **settings)
    assert not Path("run").exists()


def test_the_rule_of_the_rate():
    rates = [rate_for_kl(3e-3, kl, 0.01) for kl in (0.004, 0.006, 0.019, 0.021)]
    assert rates == pytest.approx([4.5e-3, 3e-3, 3e-3, 2e-3])
    assert (rate_for_kl(9e-3, 0, 0.01), rate_for_kl(1.2e-5, 1, 0.01)) == (1e-2, 1e-5)
    assert (rate_for_kl(0.1, 0, 0.01), rate_for_kl(1e-6, 1, 0.01)) == (0.1, 1e-6)


def test_every_optimisers_rate_follows():
    ppo = {"learning_rate_schedule": "kl", "desired_kl": 100, "separate_optimizers": True}
    log = rows(train(Aim, ppo=ppo | {"value_learning_rate": 2e-4}, learning_rate=1e-4))
    assert [e["train/learning_rate"] for e in log] == pytest.approx([1e-4, 1.5e-4, 2.25e-4])
    assert [e["train/value_learning_rate"] for e in log] == pytest.approx([2e-4, 3e-4, 4.5e-4])


def test_the_rate_finds_the_desired_kl_and_resumes():
    ppo = {"learning_rate_schedule": "kl", "desired_kl": 1e-3}
    settings = {"ppo": ppo, "learning_rate": 3e-5, "total_steps": 1280}
    train(Aim, "whole", **settings)
    train(Aim, "parts", callback=lambda metrics: metrics["step"] < 320, **settings)
    outrider.resume("parts", quiet=True)
    assert_same_run("whole", "parts")
    kls = [row["train/kl"] for row in rows("whole")]
    assert kls[0] < 1e-4
    assert 5e-4 < sum(kls[-6:]) / 6 < 3e-3
