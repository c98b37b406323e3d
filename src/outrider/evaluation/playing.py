"""Playing whole episodes with a policy, on seeds that training never uses."""

import math

from outrider.envs.episodes import Episode
from outrider.rollout.collector import Collector
from outrider.types import Progress


def shares_of(episodes: int, num_envs: int) -> list[int]:
    """How many of its first episodes count, for each environment.

    Keeping the first to finish instead would favour short episodes.
    """
    return [math.ceil((episodes - env) / num_envs) for env in range(num_envs)]


def play(collector: Collector, episodes: int, report: Progress = lambda *_: None) -> list[Episode]:
    shares = shares_of(episodes, collector.envs.num_envs)
    played: list[Episode] = []
    collector.reset()
    while len(played) < episodes:
        for episode in collector.collect(collector.step).episodes:
            if shares[episode.env]:
                shares[episode.env] -= 1
                played.append(episode)
        report(len(played), episodes)
    return played
