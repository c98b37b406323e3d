"""Nothing is required of a terminated state, and statistics see an episode's first."""

from itertools import cycle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import envs_of, rows, train, trainer_for
from toys import Masked, Sprite, Toy

import outrider
from outrider import check, collect
from outrider.explore.bonuses import BONUSES
from outrider.spaces.words import hash_tokens

NOTHING = {
    "none": None,
    "nan": {"time": [np.nan], "phase": 0},
    "sentinel": {"time": [-1e9], "phase": 0},
    "overflow": {"time": [3], "phase": 4},
    "shape": {"time": [], "phase": 0},
    "key": {"time": [3]},
}


class Solver(Toy):
    """Shows 0, 1 and 2, and then what `last` names."""

    observation_space = spaces.Dict(time=spaces.Box(0, 3), phase=spaces.Discrete(4))

    def __init__(self, last="valid", truncated=False, length=3):
        self.last, self.truncated, self.length = last, truncated, length

    def observe(self):
        valid = {"time": [self.t], "phase": self.t}
        return NOTHING.get(self.last, valid) if self.t == self.length else valid

    def outcome(self, action):
        ended = self.t == self.length
        return float(action), ended and not self.truncated, ended and self.truncated


class Own(outrider.Bonus):
    def __init__(self, *both):
        super().__init__(*both)
        self.weight = torch.nn.Parameter(torch.ones(()))

    def score(self, rollout):
        return 1 + rollout.next_observations()["time"]

    def loss(self, rollout, steps):
        assert rollout.has_next.ravel()[steps].all()
        return self.weight.square()


FOR_VECTORS = [name for name in BONUSES if name != "patches"]


@pytest.mark.parametrize(("last", "bonus"), [*zip(cycle(NOTHING), [*FOR_VECTORS, Own])])
def test_an_invalid_terminal_state_earns_no_bonus_and_reaches_no_statistics(last, bonus):
    with trainer_for(lambda: Solver(last), bonus=bonus) as trainer:
        trainer.update(0, 1)
        rollout = trainer.collector.collect()
        scores = trainer.streams["bonus"].source(rollout)
    assert (rollout.has_next == ~rollout.terminated).all()
    assert not scores[rollout.terminated].any()
    assert scores[~rollout.terminated].any()
    seen, counts = next(rollout.seen(100))
    assert sorted(seen["time"].ravel().tolist()) == [0, 1, 2]
    assert counts.sum() == rollout.has_next.sum() + rollout.starts[:-1].sum()


def test_a_valid_terminal_state_is_scored():
    with trainer_for(Solver, bonus=Own) as trainer:
        rollout = trainer.collector.collect()
        assert set(trainer.streams["bonus"].source(rollout)[rollout.terminated]) == {4}


@pytest.mark.parametrize("last", ["none", "nan", "overflow"])
def test_a_truncated_state_must_be_valid(last, monkeypatch):
    monkeypatch.setattr("outrider.tools.check.MAX_STEPS", 20)
    assert check(lambda: Solver(last))[0].level == "ok"
    assert check(lambda: Solver(last, truncated=True))[0].level == "problem"
    with pytest.raises((outrider.UsageError, outrider.RunError), match="observation"):
        train(lambda: Solver(last, truncated=True))


def test_a_bandit_without_any_next_state_trains():
    run = train(lambda: Solver("none", length=1), bonus="rnd", total_steps=128)
    assert [(row["bonus/raw_max"], row["bonus/grad_norm"]) for row in rows(run)] == [(0, 0)] * 2


@pytest.mark.parametrize("mask", [lambda: 1 / 0, list, lambda: [0, 0, 0]])
def test_a_terminated_state_needs_no_mask(mask):
    class Over(Masked):
        def mask(self):
            return mask() if self.t == 8 else super().mask()

        def outcome(self, action):
            return 1.0, self.t == 8, False

    assert train(lambda: Over("method"), total_steps=64).summary["return_mean"] == 8


def test_envpool_needs_no_finite_terminal_state(monkeypatch):
    with envs_of("CartPole-v1", backend="envpool") as envs:
        play = envs.backend.step

        def spoiled(*arguments):
            step = play(*arguments)
            step.final_obs = {name: each * np.nan for name, each in step.final_obs.items()}
            return step

        monkeypatch.setattr(envs.backend, "step", spoiled)
        while not (outcome := envs.step(np.ones((1, 1), np.float32)))[1]:
            assert outcome[0].without_final_obs is None
        assert outcome[0].without_final_obs.tolist() == [0]
        assert np.isfinite(outcome[0].final_obs["observation"]).all()


def test_videos_and_datasets_survive_it(tmp_path):
    class Vanishing(Sprite):
        def observe(self):
            return None if self.t == 3 else super().observe()

        def outcome(self, action):
            return 1.0, self.t == 3, False

    run = train(Vanishing, total_steps=64, encoder="mlp", epochs=1)
    assert outrider.evaluate(run, 1, video="film.gif", overlay=True)["return_mean"] == 3
    assert (tmp_path / "film.gif").stat().st_size
    assert collect(run, "data", episodes=1)["return_mean"] == 3


def test_statistics_see_an_episodes_first_observation():
    class Briefed(Solver):
        observation_space = spaces.Dict(order=spaces.Text(9), time=spaces.Box(0, 3))

        def observe(self):
            return {"order": "wait" if self.t else "left", "time": [self.t]}

    settings = {"rollout.warmup_steps": 30}
    with trainer_for(Briefed, **settings) as trainer:
        vocabulary, normalizer = trainer.network.statistics.layers
    assert normalizer.mean.item() == pytest.approx(1)
    assert np.frombuffer(hash_tokens("left", "tokens", 1, False), np.int32)[0] in vocabulary.hashes
