"""Every adapter keeps the whole protocol."""

from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import pytest
from helpers import assert_identical, plan
from vectors import Ladders, TorchLadders

from outrider.envs.opening import open_envs
from outrider.system.seeds import Purpose, Seeds

ADAPTERS = {
    "gymnasium": ("CartPole-v1", {"backend": "gymnasium"}),
    "envpool": ("CartPole-v1", {"backend": "envpool"}),
    "compiled": ("outrider/CartPole-v1", {}),
    "next-step vector": (partial(Ladders, mode="NextStep"), {}),
    "tensors": (TorchLadders, {}),
}
ACTIONS, OTHER_SEEDS = np.ones((4, 1), np.float32), Seeds(1, Purpose.VALIDATION)
pytestmark = pytest.mark.parametrize("adapter", ADAPTERS)


@contextmanager
def opened(adapter, seeds):
    env, settings = ADAPTERS[adapter]
    with (
        closing(plan(env, num_envs=4, **settings).task) as task,
        closing(open_envs(task, 4, seeds)) as envs,
    ):
        yield envs


def episodes_of(envs, paused=(False,) * 4):
    envs.reset()
    envs.pause(np.array(paused))
    episodes = [episode for _ in range(30) for episode in envs.step(ACTIONS)[1]]
    return [(episode.env, episode.score, episode.length) for episode in episodes]


def test_a_restart_plays_as_a_new_back_end_would(adapter):
    with opened(adapter, OTHER_SEEDS) as envs:
        expected = episodes_of(envs), envs.observations
    with opened(adapter, Seeds(0, Purpose.TRAINING)) as envs:
        episodes_of(envs)
        envs.backend.restart(OTHER_SEEDS)
        assert episodes_of(envs) == expected[0]
        assert_identical(envs.observations, expected[1])


def test_pausing_some_environments_changes_no_other(adapter):
    found = []
    for paused in ([False] * 4, [True, False, True, False]):
        with opened(adapter, OTHER_SEEDS) as envs:
            found.append([episode for episode in episodes_of(envs, paused) if episode[0] % 2])
    assert found[0] == found[1] != []
