"""Environments with state outside an episode. A subprocess imports this quickly."""

from typing import ClassVar

import numpy as np
from toys import Counting, Match


class Shown(Counting):
    """Shows and pays `self.value`, which `advance` gives at each reset."""

    def begin(self):
        self.value = float(self.advance())

    def observe(self):
        return np.float32([self.value])

    def outcome(self, action):
        return self.value + action, False, self.t == 5


class Rows(Shown):
    row = 0

    def advance(self):
        self.row += 1
        return self.row


class Account(Counting):
    """Only an episode's last step reads what its steps wrote. It pays 70."""

    entries: ClassVar = []

    def begin(self):
        self.entries.clear()

    def outcome(self, action):
        self.entries.append(action)
        return float(len(self.entries) * (self.t == 70)), False, self.t == 70


RECORD = 0


class LateRecord(Counting):
    def outcome(self, action):
        global RECORD
        if self.t == 5000:
            RECORD += 1
        return float(RECORD), False, False


def given_one_list(entries=[]):  # noqa: B006
    env = type("Given", (Account,), {})()
    env.entries = entries
    return env


class Tidy(Match):
    """It counts its instances, logs and caches in its class, and none of that does harm."""

    made, steps, table = 0, 0, None
    log: ClassVar = []
    squares: ClassVar = {}

    def __init__(self):
        super().__init__()
        Tidy.made += 1
        self.name = f"copy {Tidy.made}"

    def outcome(self, action):
        Tidy.steps += 1
        self.log.append(action)
        if Tidy.table is None:
            Tidy.table = np.zeros(9)
        if self.t not in self.squares:
            self.squares[self.t] = self.t**2
        return self.squares[self.t] + self.table[self.t], self.t == 8, False


DICE = np.random.default_rng(0)


class RollsAtReset(Shown):
    def advance(self):
        return DICE.random()


def given_one_generator(dice=np.random.default_rng(0)):  # noqa: B008
    env = type("Given", (Shown,), {"advance": _roll})()
    env.own_dice = dice
    return env


def _roll(env):
    return env.own_dice.random()


class FirstVisits(Counting):
    """It looks like a cache, but a first visit pays."""

    visited: ClassVar = {}

    def outcome(self, action):
        is_first = self.t not in self.visited
        self.visited[self.t] = True
        return float(is_first), False, False
