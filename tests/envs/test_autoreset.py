"""A vector's autoreset mode is found out by play, or asked for."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from helpers import assert_same_run, plan, rows, train

import outrider
from outrider import UsageError
from outrider.envs import autoreset

SAME, NEXT, NEVER = AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED


class Quiz:
    """An episode's last step pays 1 more than its first action. It gives no final observation."""

    single_observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    single_action_space = spaces.Discrete(2)

    def __init__(self, mode, lengths=(5, 5), shows="time", wage=0, ends=np.equal, masks=False):
        self.num_envs, self.mode, self.lengths, self.shows = 4, mode, lengths, shows
        self.wage, self.ends, self.masks = wage, ends, masks
        self.t, self.length, self.answer, self.noise = np.zeros((4, 4))

    def reset(self, *, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.ended = np.zeros(4, bool)
        self.begin(options["reset_mask"] if options and self.masks else ~self.ended)
        return self.observe(), {}

    def begin(self, which):
        self.t[which], self.noise[which] = 0, self.rng.normal()  # all that start share a draw
        self.length[which] = self.rng.integers(*self.lengths, which.sum(), endpoint=True)

    def step(self, actions):
        idle = self.ended & (self.mode is NEXT)
        self.answer = np.where(self.t == 0, actions, self.answer)
        self.t += 1
        self.begin(idle)
        self.ended = self.ends(self.t, self.length)
        rewards = (self.wage + self.ended * (1 + self.answer)) * ~idle
        self.begin(self.ended & (self.mode is SAME))
        return self.observe(), rewards, self.ended.copy(), np.zeros(4, bool), {}

    def observe(self):
        seen = {"time": self.t, "nothing": 0 * self.t, "noise": self.noise}[self.shows]
        return seen[:, None].astype(np.float32)


def found_for(make):
    with closing(plan(lambda: make()).task) as task:
        autoreset.settle_mode(task)
        return task.simulator.doubt or task.simulator.mode


@pytest.mark.parametrize("mode", [SAME, NEXT])
@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"lengths": (1, 1), "shows": "nothing"},
        {"lengths": (300, 300), "shows": "nothing"},
        {"lengths": (3, 6), "shows": "nothing"},
        {"lengths": (3, 6), "shows": "noise"},
        {"lengths": (2, 60), "shows": "nothing", "wage": 1},
        {"lengths": (2, 60)},
    ],
    ids=str,
)
def test_play_finds_the_mode(mode, kind):
    assert found_for(partial(Quiz, mode, **kind)) is mode


@pytest.mark.parametrize(("mode", "claim"), [(SAME, NEXT), (NEXT, SAME), (NEXT, NEXT)])
def test_whatever_is_declared_no_step_of_an_episode_is_lost(mode, claim):
    heir = type("Heir", (Quiz,), {"metadata": {"autoreset_mode": claim}})
    episodes = rows(train(lambda: heir(mode)), "episodes")
    assert {(row["return"], row["length"]) for row in episodes} == {(1, 5), (2, 5)}


def test_a_wrapper_that_pays_for_the_reset_step_keeps_its_declared_mode():
    class Taxed(gym.vector.VectorWrapper):
        def step(self, actions):
            seen, rewards, *rest = self.env.step(actions)
            return seen, rewards - 2, *rest

    assert found_for(lambda: Taxed(gym.make_vec("CartPole-v1", 4))) is NEXT


@pytest.mark.parametrize("ends", [np.equal, np.greater_equal])
def test_a_vector_that_never_resets_is_reset_by_mask_or_refused(ends, monkeypatch):
    monkeypatch.setattr(autoreset, "MAX_STEPS", 400)
    episodes = rows(train(lambda: Quiz(NEVER, (3, 4), ends=ends, masks=True)), "episodes")
    assert {row["length"] for row in episodes} == {3, 4}
    with pytest.raises(UsageError, match="does not reset an environment"):
        train(lambda: Quiz(NEVER, ends=ends), "deaf")


def test_where_play_cannot_tell_the_line_to_add_is_named_and_a_resume_keeps_its_mode(monkeypatch):
    make = lambda: Quiz(NEXT)  # noqa: E731
    train(make, "whole")
    train(make, "parts", callback=lambda _: False)
    monkeypatch.setattr(autoreset, "MAX_STEPS", 3)
    assert_same_run("whole", outrider.resume("parts", quiet=True))
    with pytest.raises(UsageError, match=r'no episode ended.*metadata = \{"autoreset_mode"'):
        train(make)
