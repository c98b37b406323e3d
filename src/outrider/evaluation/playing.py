"""Playing whole episodes with a policy, on seeds that training never uses."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from outrider.envs.contract import Backend, Step, put, take
from outrider.envs.episodes import Episode
from outrider.rollout.collector import Collector
from outrider.runs.console import Advance
from outrider.types import Array


def shares_of(episodes: int, num_envs: int) -> list[int]:
    """How many of its first episodes count, for each environment.

    Keeping the first to finish instead would favour short episodes.
    """
    return [math.ceil((episodes - env) / num_envs) for env in range(num_envs)]


def play(collector: Collector, episodes: int, report: Advance) -> list[tuple[Episode, bool]]:
    """Return each episode, and whether the task itself ended it."""
    shares = np.array(shares_of(episodes, collector.envs.num_envs))
    played: list[tuple[Episode, bool]] = []
    collector.reset()
    collector.envs.backend = cast(Backend, _Resting(collector.envs.backend, shares))
    while len(played) < episodes:
        rollout = collector.collect(collector.step)
        for episode, ended in zip(rollout.episodes, rollout.terminated[rollout.ended], strict=True):
            if shares[episode.env]:
                shares[episode.env] -= 1
                played.append((episode, bool(ended)))
        steps = collector.step // len(shares)
        report(len(played), episodes, f"{len(played)} of {episodes} episodes, step {steps:,}")
    return played


def play_vector(
    collector: Collector, episodes: int, limit: int | None, report: Advance
) -> list[tuple[Episode, bool]]:
    """As `play`, in a user's vector, which steps and resets all its environments together.

    Only an environment's first after a reset counts: the first to finish would be the short ones.
    """
    played: list[tuple[Episode, bool]] = []
    envs, chunk = collector.envs, collector.num_steps
    while len(played) < episodes:
        waiting, length = set(range(min(episodes - len(played), envs.num_envs))), 0
        collector.reset()
        while waiting and length != limit:
            collector.num_steps = min(chunk, limit - length) if limit else chunk
            rollout, length = collector.collect(collector.step), length + collector.num_steps
            for each, ended in zip(
                rollout.episodes, rollout.terminated[rollout.ended], strict=True
            ):
                if each.env in waiting:
                    waiting.remove(each.env)
                    played.append((each, bool(ended)))
            report(len(played), episodes, f"{len(played)} of {episodes} episodes, step {length:,}")
        for env in sorted(waiting):
            played.append((Episode(env, collector.step, float(envs.scores[env]), length), False))
    return played


class _Resting:
    """Steps only the environments with a share left to play. The others stand still."""

    def __init__(self, backend: Backend, shares: Array) -> None:
        self.backend, self.shares, self.close = backend, shares, backend.close
        self.last: Step | None = None

    def step(self, actions: Array) -> Step:
        if self.last is None or self.shares.all():
            self.last = self.backend.step(actions)
            return self.last
        everyone, ids = np.arange(len(actions)), np.flatnonzero(self.shares)
        step = self.backend.step(actions, ids)
        seen, signals = take(self.last.observations, everyone), take(self.last.signals, everyone)
        put(seen, ids, step.observations)
        put(signals, ids, step.signals)
        outcome = {}
        for name in ("rewards", "terminated", "done"):
            outcome[name] = np.zeros(len(actions), getattr(step, name).dtype)
            outcome[name][ids] = getattr(step, name)
        self.last = replace(step, observations=seen, signals=signals, **cast(Any, outcome))
        return self.last
