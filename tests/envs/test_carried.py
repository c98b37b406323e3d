"""What an environment keeps from one episode to the next comes back, and copies do not mix it."""

import itertools
import random
import threading
from collections import Counter, defaultdict, deque, namedtuple
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.box2d import LunarLander
from helpers import assert_identical, assert_same_run, envs_of, plan, random_steps, rows, train
from keepers import (
    Account,
    FirstVisits,
    LateRecord,
    RollsAtReset,
    Rows,
    Shown,
    Tidy,
    given_one_generator,
    given_one_list,
)
from toys import Match

import outrider
from outrider.envs.probing import probe
from outrider.experiment.preparing import prepare
from outrider.experiment.request import Request
from outrider.runs import encoding
from outrider.runs.console import Console
from outrider.system.seeds import Purpose, Seeds

Pair = namedtuple("Pair", "left right")
Season = Enum("Season", "DRY WET")


@dataclass(slots=True)
class Job:
    size: float


class Sampler:
    def __init__(self, rng):
        self.rng, self.order, self.cursor = rng, list(range(40)), 0

    def draw(self):
        if self.cursor % 40 == 0:
            self.rng.shuffle(self.order)
        self.cursor += 1
        return self.order[self.cursor % 40]


class Shuffled(Shown):
    def __init__(self):
        self.rng = random.Random(3)
        self.sampler, self.noise = Sampler(self.rng), np.random.RandomState(1)
        self.dice = torch.Generator().manual_seed(0)

    def advance(self):
        noise = self.noise.normal() + torch.rand((), generator=self.dice)
        return self.sampler.draw() + self.rng.gauss() + noise


class Workshop(Shown):
    def __init__(self):
        self.jobs, self.seen, self.by_size = deque(maxlen=3), Counter(), defaultdict(list)
        self.levels = [{"visits": 0}, {"visits": 10}]
        self.level, self.season, self.pair = self.levels[0], Season.DRY, Pair(0, np.float32(1))
        self.weights = torch.zeros(2)

    def advance(self):
        self.level["visits"] += 1  # through an alias
        self.level = self.levels[self.np_random.integers(2)]
        self.jobs.append(Job(self.np_random.random()))
        self.seen[self.season, 1] += 1
        self.by_size[len(self.jobs)].append(1)
        self.season, self.pair = (
            Season(3 - self.season.value),
            Pair(self.pair.right, sum(self.pair)),
        )
        self.weights[0] += 1
        parts = self.levels[0]["visits"], self.jobs[0].size, self.seen[Season.DRY, 1]
        return sum(parts) + len(self.by_size[3]) + self.pair.left % 7 + self.weights[0]


class Market(Shown):
    """It shuffles functions, and keeps a date and a long order beside a handle in one dict."""

    def __init__(self):
        self.rules = [lambda x, n=n: x * n for n in range(5)]
        self.books = {"lock": threading.Lock(), "day": date(2020, 1, 1), "cash": Decimal(1)}
        self.order, self.sold = np.arange(99), set()

    def advance(self):
        self.np_random.shuffle(self.rules)
        self.order = self.np_random.permutation(self.order)
        with self.books["lock"]:
            self.books["day"] += timedelta(1)
            self.books["cash"] += Decimal("0.1")
        self.sold.add(frozenset([int(self.order[0])]))
        return self.rules[0](self.books["day"].day) + float(self.books["cash"]) + len(self.sold)


class LargeData(Shown):
    """It loads 8 MB at its first reset, and counts visits in a few places of a large table."""

    def __init__(self):
        self.is_loaded, self.visits = False, np.zeros(20_000, np.uint8)

    def advance(self):
        if not self.is_loaded:
            self.is_loaded, self.data = True, np.arange(1e6)
            self.rest = self.data
        self.rest = self.rest[1:]
        self.visits[at := self.np_random.integers(3) + 77] += 1
        return self.rest[0] + self.visits[at]


class Rising(gym.Wrapper):
    """A curriculum whose count shows only much later."""

    episodes = 0

    def step(self, action):
        observation, reward, *ends, info = super().step(action)
        self.episodes += any(ends)
        return observation, reward + (self.episodes > 24), *ends, info


class Composed(Shown):
    def __init__(self):
        self.inner, self.goals = gym.wrappers.TimeLimit(Rows(), 9), gym.spaces.Discrete(99, seed=0)

    def advance(self):
        return self.inner.reset()[0][0] + self.goals.sample()


class Lander(LunarLander):
    """Each reset frees the bodies of the last episode, and to use one again would crash."""


def through_a_file(state, tmp_path):
    (file := tmp_path / "state").write_bytes(encoding.encode(state))
    return encoding.read(file), file.stat().st_size


def seen(envs, steps):
    return [vars(step) for step, _ in random_steps(envs, steps)]


KEEPERS = [Rows, Shuffled, Workshop, Market, LargeData, Composed, Lander, lambda: Rising(Match())]


@pytest.mark.parametrize("env", KEEPERS)
@pytest.mark.parametrize("steps", [3, 143, 573])
def test_new_copies_go_on_as_the_old_ones_do(env, steps, tmp_path):
    with envs_of(env, 2) as envs, envs_of(env, 2) as new:
        seen(envs, steps)
        state, size = through_a_file(envs.state_dict(), tmp_path)
        new.load_state_dict(state)
        assert new.replay(state, lambda *_: None)
        assert_identical(seen(envs, 80), seen(new, 80))
    assert size < 100_000


@pytest.mark.parametrize("env", KEEPERS)
@pytest.mark.parametrize("steps", [3, 143])
def test_lending_the_copies_leaves_no_trace(env, steps):
    with envs_of(env, 2) as lent, envs_of(env, 2) as untouched:
        seen(lent, steps), seen(untouched, steps)
        state, seeds = lent.backend.state_dict(), lent.backend.seeds
        lent.backend.restart(Seeds(5, Purpose.VALIDATION))
        lent.backend.reset()
        for _ in range(250):
            lent.backend.step(np.ones((2, 1), np.float32))
        lent.backend.restart(seeds)
        assert lent.backend.replay(state, lambda *_: None)
        assert_identical(seen(lent, 80), seen(untouched, 80))


def test_a_resumed_run_equals_an_unbroken_one_in_subprocesses_too(capsys):
    settings = {"num_envs": 2, "num_steps": 73, "total_steps": 292, "epochs": 1}
    train(Rows, "whole", **settings)
    train(Rows, "parts", callback=lambda _: False, **settings)
    assert_same_run("whole", outrider.resume("parts", quiet=True, **{"env.processes": 1}))
    assert capsys.readouterr().err == ""


def test_an_evaluation_in_the_only_copy_undoes_neither_its_state_nor_a_callbacks(capsys):
    class Skipping(outrider.Callback):
        def on_update(self, training):
            training.envs.set_attr("row", 10 * training.step)

    settings = {"num_envs": 1, "num_steps": 3, "total_steps": 24, "epochs": 1}
    plain = train(Rows, "plain", callback=Skipping, **settings)
    lent = train(Rows, callback=Skipping, eval={"episodes": 1}, eval_every=3, **settings)
    assert rows(lent, "episodes") == rows(plain, "episodes")
    assert capsys.readouterr().err == ""


def test_what_a_copy_was_made_with_is_not_taken_from_the_old_one():
    ports = itertools.count()

    class Connected(Rows):
        def __init__(self):
            self.port = next(ports)

    with envs_of(Connected) as envs, envs_of(Connected) as new:
        seen(envs, 99)
        own = new.backend.envs[0].port
        assert new.backend.replay(envs.backend.state_dict(), lambda *_: None)
        assert (new.backend.envs[0].port, new.backend.envs[0].row) == (own, 20)


def test_state_that_cannot_be_saved_is_named_even_if_it_has_not_shown(capsys):
    class Streaming(Shown):
        def __init__(self):
            self.stream = (i // 99 for i in range(999))

        def advance(self):
            return next(self.stream)

    train(Streaming, num_envs=1, num_steps=96, epochs=1, callback=lambda _: False)
    assert outrider.resume("run", quiet=True).summary["episodes_restarted_at"] == [96]
    assert "through stream, which cannot be saved" in capsys.readouterr().err


def test_copies_whose_sharing_shows_late_get_true_returns():
    run = train(Account, num_envs=2, num_steps=70, total_steps=140, **{"rollout.warmup_steps": 0})
    assert [row["return"] for row in rows(run, "episodes")] == [70, 70]


@pytest.mark.parametrize(
    "env", [LateRecord, given_one_list, RollsAtReset, given_one_generator, FirstVisits]
)
def test_sharing_is_found_wherever_it_is_kept_and_however_late_it_starts(env):
    assert probe(plan(env, bonus="none").task, 2).task.sharing == "isolated"


def test_play_before_a_run_does_not_hide_what_is_shared():
    FirstVisits.visited.clear()
    request = Request.of({"env": FirstVisits, "num_envs": 2})
    with ExitStack() as stack:
        prepared = prepare(request, None, None, stack, Console(quiet=True))
    assert prepared.plan.task.sharing == "isolated"


def test_where_copies_cannot_be_kept_apart_only_a_conflict_is_refused():
    with pytest.raises(outrider.UsageError, match=r"share state.*entries"):
        probe(plan(Account).task, 100)
    assert probe(plan(LateRecord).task, 100).task.sharing == "independent"


def test_a_cache_a_counter_and_a_log_cost_no_processes():
    task, warnings = probe(plan(Tidy).task, 4)
    assert (task.sharing, warnings) == ("independent", [])


def test_a_lone_copy_carries_its_classs_state_too():
    class Cursor(Shown):
        at = 0

        def advance(self):
            Cursor.at += 1
            return Cursor.at

    with envs_of(Cursor) as envs:
        seen(envs, 99)
        state, expected = envs.backend.state_dict(), seen(envs, 9)
    with envs_of(Cursor) as new:
        assert new.backend.replay(state, lambda *_: None)
        assert_identical(expected, seen(new, 9))
