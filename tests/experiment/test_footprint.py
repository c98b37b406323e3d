"""The estimate of memory."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import SMALL, plan, train
from torch import nn
from toys import Counting, Match

from outrider.errors import UsageError
from outrider.experiment.build import build_network
from outrider.experiment.footprint import network_size
from outrider.experiment.machine import Machine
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
        (Match, {"memory": "lstm", "network.memory_size": 512}),
        (shaped(spaces.Box(0, 1, (20_000,))), {}),
        (shaped(spaces.Box(0, 1, (4,)), 50_000), {}),
        (shaped(images(200, 160, 3)), {}),
        (shaped(images(200, 160, 3)), {"encoder": "impala"}),
        (shaped(spaces.Dict(a=images(16, 16, 3), b=spaces.Discrete(30_000))), {}),
    ],
)
def test_the_estimate_of_the_weights_is_near_their_number(env, settings):
    planned = plan(env, **SMALL | {"bonus": "none"} | settings)
    given = planned.config, planned.task.spaces()
    network = build_network(*given, planned.code, TorchEngine(8))
    weights = sum(weight.numel() for weight in network.parameters())
    assert network_size(*given)[0] == pytest.approx(weights, rel=0.25, abs=500_000)


@pytest.mark.parametrize(
    ("env", "settings", "fits", "remedy"),
    [
        (shaped(images(480, 640, 3)), {}, 9e9, "size of observations"),
        (shaped(spaces.Box(0, 1, (4,)), 10**6), {}, 9e9, "size of observations or actions"),
        (shaped(images(128, 128, 3)), {"encoder": "impala", "speed.slice_size": 512}, 9e9, "slice"),
    ],
)
def test_what_the_networks_need_is_counted(env, settings, fits, remedy):
    settings = {**SMALL, **settings, "minibatch_size": 64, "bonus": "none"}
    if "encoder" in settings:
        settings |= {"num_steps": 128, "minibatch_size": 512}
    plan(env, machine=Machine(cpus=1, memory=fits), **settings)
    with pytest.raises(UsageError, match=f"GB of memory.*{remedy}"):
        plan(env, machine=Machine(cpus=1, memory=2e9), **settings)


def test_a_users_encoder_counts_once_it_is_built(monkeypatch):
    made = []

    def encoder(space):
        made.append(nn.Sequential(nn.Linear(3, 2000), nn.Linear(2000, 2000)))
        return made[-1]

    monkeypatch.setattr("outrider.experiment.machine.usable_memory", lambda: 5e8)
    with pytest.raises(UsageError, match="GB of memory"):
        train(Match, encoder=encoder)
    assert len(made) == 1
