"""The estimate of memory."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import SMALL, plan, train
from torch import nn
from toys import Counting, Match

from outrider.errors import UsageError
from outrider.experiment import resources
from outrider.experiment.build import build_bonus, build_network
from outrider.experiment.footprint import size_at_most, size_of
from outrider.learn.engine import TorchEngine


def shaped(observations, actions=2):
    class Shaped(Counting):
        observation_space, action_space = observations, spaces.Discrete(actions)

        def observe(self):
            return observations.sample()

    return Shaped


def images(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Match, {"memory": "lstm", "bonus": "rnd"}),
        ("Pendulum-v1", {"policy.deviation": "gsde", "bonus": "icm"}),
        ("MiniGrid-Empty-5x5-v0", {"bonus": "e3b"}),
        (shaped(images(40, 40, 3)), {"encoder": "impala", "bonus": "noveld"}),
        (shaped(spaces.Dict(a=images(16, 16, 3), b=spaces.Discrete(9))), {"bonus": "count"}),
    ],
)
def test_the_weights_counted_are_the_real_ones_and_below_the_quick_bound(env, settings):
    planned = plan(env, **SMALL, **settings)
    given = planned.config, planned.task.spaces()
    parts = nn.ModuleList(
        build(*given, planned.code, TorchEngine(8)) for build in (build_network, build_bonus)
    )
    size, most = size_of(*given), size_at_most(*given)
    assert size.weights == sum(e.numel() for e in parts.parameters() if e.requires_grad)
    assert (size.weights < most.weights, 0 < size.kept < most.kept) == (True, True)


@pytest.mark.parametrize(
    ("env", "settings", "fits", "remedy"),
    [
        (shaped(images(480, 640, 3)), {}, 7e9, "size of observations"),
        (shaped(spaces.Box(0, 1, (4,)), 10**6), {}, 5e9, "size of observations or actions"),
        (shaped(images(128, 128, 3)), {"encoder": "impala", "speed.slice_size": 512}, 9e9, "slice"),
    ],
)
def test_what_the_networks_need_is_counted(env, settings, fits, remedy, monkeypatch):
    settings = {**SMALL, **settings, "minibatch_size": 64}
    if "encoder" in settings:
        settings |= {"num_steps": 128, "minibatch_size": 512}
    monkeypatch.setattr(resources, "usable_memory", lambda: fits)
    plan(env, **settings)
    monkeypatch.setattr(resources, "usable_memory", lambda: 2e9)
    with pytest.raises(UsageError, match=f"GB of memory.*{remedy}"):
        plan(env, **settings)


def test_a_users_encoder_counts_once_it_is_built(monkeypatch):
    made = []

    def encoder(space):
        made.append(nn.Sequential(nn.Linear(3, 2000), nn.Linear(2000, 2000)))
        return made[-1]

    monkeypatch.setattr(resources, "usable_memory", lambda: 5e8)
    with pytest.raises(UsageError, match="GB of memory"):
        train(Match, encoder=encoder)
    assert len(made) == 1
