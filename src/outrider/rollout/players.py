"""Actors for games, where each agent has its own memory, and an opponent may play some of them."""

from collections.abc import Sequence
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from outrider.rollout.actors import Acting, Actor, Decisions, NetworkActor
from outrider.rollout.feeds import Feed, HostFeed
from outrider.spaces.agents import AGENT
from outrider.types import Array, State

POOL_SIZE = 16
POOL_SHARE = 4  # one game in so many is against the pool


class Players(Actor):
    """Lets one actor play the slots in `own`, as [games or 1, agents], and an opponent the rest.

    The hidden state is a row for each agent, as wide as the wider of the two actors needs.
    """

    saved: ClassVar[tuple[str, ...]] = ("actor", "opponent")

    def __init__(self, actor: Actor, own: Array, opponent: Actor | None = None) -> None:
        self.actor, self.own, self.opponent = actor, own, opponent
        self.actors = [actor, opponent] if opponent else [actor]
        self.carry_size = own.shape[1] * max(each.carry_size for each in self.actors)

    def begin(self, feed: Feed, hidden: Tensor) -> Acting:
        return _Playing(self, cast(HostFeed, feed), hidden)


class SelfPlay(Players):
    """In some games, the other sides are an earlier self, which is drawn anew for each rollout.

    The pool is spread evenly over the whole run: when it is full, every other one goes.
    """

    saved = (*Players.saved, "pool", "rollouts", "interval", "rng")

    def __init__(
        self,
        actor: NetworkActor,
        frozen: NetworkActor,
        sides: Sequence[int],
        games: int,
        rng: np.random.Generator,
    ) -> None:
        own, kinds = np.ones((games, len(sides)), bool), np.unique(sides)
        count = max(games // POOL_SHARE // len(kinds), 1) * len(kinds)
        own[:count] = np.resize(kinds, count)[:, None] == sides
        super().__init__(actor, own, frozen)
        self.network, self.frozen, self.rng = actor.network, frozen.network, rng
        self.pool: list[State] = []
        self.rollouts, self.interval = 0, 1

    def next_rollout(self) -> None:
        if self.rollouts % self.interval == 0:
            if len(self.pool) == POOL_SIZE:
                self.pool, self.interval = self.pool[::2], 2 * self.interval
            self.pool = [*self.pool, self.network.snapshot()]
        self.rollouts += 1
        self.frozen.load_state_dict(self.pool[self.rng.integers(len(self.pool))])


class _Playing:
    """Both actors decide in every game, and the one whose turn it is counts."""

    def __init__(self, players: Players, feed: HostFeed, hidden: Tensor) -> None:
        count, agents = len(hidden), players.own.shape[1]
        self.feed, self.games = feed, np.arange(count)
        self.own = np.broadcast_to(players.own, (count, agents))
        self.hidden = [hidden.view(count, agents, players.carry_size // agents)]
        self.actings = [
            actor.begin(feed, hidden.new_zeros(count, actor.carry_size)) for actor in players.actors
        ]

    def act(self, t: int) -> Array:
        slots = self.games, self.feed.envs.observations[AGENT][:, 0].astype(int)
        is_own, hidden = self.own[slots], self.hidden[-1]
        if hidden.numel():
            hidden = hidden.clone()
            hidden[self.feed.starts[t]] = 0
            for acting in self.actings:
                acting.carry(t)[:] = hidden[slots][:, : acting.carry(t).shape[1]]
        actions = [acting.act(t) for acting in self.actings]
        if hidden.numel():
            for acting, rows in zip(self.actings, (is_own, ~is_own), strict=False):
                after = acting.carry(t + 1)
                hidden[slots[0][rows], slots[1][rows], : after.shape[1]] = after[rows]
        self.hidden.append(hidden)
        arrays = [a.cpu().numpy() if isinstance(a, Tensor) else a for a in actions]
        return np.where(is_own[:, None], arrays[0], arrays[-1])

    def carry(self, t: int) -> Tensor:
        return self.hidden[t].flatten(1)

    def finish(self) -> Decisions:
        return self.actings[0].finish()._replace(carries=torch.stack(self.hidden).flatten(2))
