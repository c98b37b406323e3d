"""Playing whole episodes with a policy, on seeds that training never uses."""

import math
from collections.abc import Callable

from outrider.core.episodes import Episode
from outrider.rollout.collector import Collector


def play(
    collector: Collector, episodes: int, report: Callable[[int, int], None] = lambda *_: None
) -> list[Episode]:
    """Each environment plays a fixed share of the episodes.

    Keeping the first to finish instead would favour short episodes.
    """
    count = collector.envs.num_envs
    shares = [math.ceil((episodes - env) / count) for env in range(count)]
    played: list[Episode] = []
    collector.reset()
    while len(played) < episodes:
        for episode in collector.collect().episodes:
            if shares[episode.env]:
                shares[episode.env] -= 1
                played.append(episode)
        report(len(played), episodes)
    return played
