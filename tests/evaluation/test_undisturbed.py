"""A run with evaluations trains exactly as one without, whatever the simulator."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import assert_identical, rows, saved, summary, train, untimed
from toys import Curriculum
from vectors import Ladder, Ladders, LikeIsaacLab, Restorable, sb3, sync

import outrider

EVALUATED = {"eval_every": 64, "eval.episodes": 3}
ONE = {"num_envs": 1, "num_steps": 64}


@pytest.fixture(autouse=True)
def no_simulator_yet():
    Ladders.alive.clear()


class Noisy(Restorable):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, rewards + torch.rand(self.num_envs), *rest


class Drifting(Ladder):
    """From its 40th step on, its prize follows a count that no snapshot can hold."""

    def __init__(self):
        self.steps = (step for step in range(10**6))

    def step(self, action):
        self.prize = max(next(self.steps), 40)
        return super().step(action)


class Levelling(Ladder):
    steps = 0

    def step(self, action):
        Levelling.steps += 1
        self.prize = Levelling.steps // 50
        return super().step(action)


class Dealt(Ladder):
    rows = itertools.count()

    def reset(self, **arguments):
        self.prize = next(Dealt.rows)
        return super().reset(**arguments)


def levelling_vector():
    Levelling.steps = 0
    return lambda: gym.vector.SyncVectorEnv([Levelling] * 4)


def dealt():
    Dealt.rows = itertools.count()
    return Dealt


class Richer(outrider.Callback):
    def on_update(self, training):
        training.envs.set_attr("prize", training.envs.get_attr("prize")[0] + 1)


def around_the_same_environments():
    envs = iter([Ladder() for _ in range(4)] * 9)
    return lambda: gym.vector.SyncVectorEnv([lambda: next(envs)] * 4)


CASES = {  # what makes the environment, the settings, and whether evaluations can play
    "Gymnasium's vector": (lambda: sync, {}, True),
    "SB3's vector": (lambda: sb3, {"callback": Richer}, True),
    "restorable": (lambda: Noisy, {"callback": Richer}, True),
    "only one can live": (lambda: Ladders, {}, False),
    "like Isaac Lab": (lambda: LikeIsaacLab, {}, False),
    "an instance": (lambda: sync(4), {}, False),
    "a factory of the same": (around_the_same_environments, {}, False),
    "no second is allowed": (lambda: sync, {"eval.copies": "training"}, False),
    "a vector with a class variable": (levelling_vector, {}, False),
    "one iterator for all": (dealt, {}, False),
    "one copy": (lambda: Ladder, ONE, True),
    "one that does not replay": (lambda: Drifting, ONE, False),
    "one that remembers": (lambda: Curriculum, ONE, True),
    "one that a callback changes": (lambda: Ladder, {**ONE, "callback": Richer}, False),
}


@pytest.mark.parametrize(("make", "settings", "plays"), CASES.values(), ids=CASES)
def test_training_is_the_same_with_evaluations(make, settings, plays):
    train(make(), "plain", **settings)
    run = train(make(), **settings, **EVALUATED)
    trained = [{k: v for k, v in row.items() if not k.startswith("eval/")} for row in untimed(run)]
    assert trained == untimed("plain") and rows(run, "episodes") == rows("plain", "episodes")
    assert ["eval/from_training" not in row for row in rows(run)[:2]] == [plays] * 2
    final = summary(run)["best_evaluation" if plays else "final_evaluation"]
    assert final["episodes"] == 3 and "from_training" not in final


def test_training_episodes_stand_in_and_are_marked():
    run = train(Ladders, total_steps=384, eval_every=128)
    returns = [row["return"] for row in rows(run, "episodes") if 128 < row["step"] <= 256]
    middle, last = rows(run)[3], rows(run)[-1]
    assert middle["eval/episodes"] == len(returns) and middle["eval/from_training"]
    assert middle["eval/return_mean"] == pytest.approx(np.mean(returns))
    assert last["eval/episodes"] == 10 and "eval/from_training" not in last
    assert last["eval/return_mean"] == run.summary["final_evaluation"]["return_mean"]


def test_they_can_stop_the_run_and_name_its_best_checkpoint():
    run = train(Ladders, **EVALUATED, **{"eval.stop_at_return": 1})
    assert (summary(run)["steps"], summary(run)["best_evaluation"]["step"]) == (64, 64)
    assert summary(run)["final_evaluation"]["episodes"] == 3 and outrider.load(run, "best")
    assert "Best training episodes (not held out)" in (run.dir / "console.log").read_text()


def test_an_extension_after_the_final_evaluation_is_exact():
    settings = {**EVALUATED, "ppo.learning_rate_schedule": "constant", "ent_coef": 0}
    train(Ladders, "whole", **settings)
    assert "final_evaluation" in train(Ladders, "parts", total_steps=128, **settings).summary
    outrider.resume("parts", total_steps=192, quiet=True)
    assert_identical(saved("whole")["trainer"], saved("parts")["trainer"])
    assert rows("whole", "episodes") == rows("parts", "episodes")
    again = outrider.resume("parts", quiet=True)
    assert again.summary["final_evaluation"] == summary("whole")["final_evaluation"]
