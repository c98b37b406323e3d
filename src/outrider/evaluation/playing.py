"""Playing whole episodes with an actor."""

import math

import numpy as np
import torch

from outrider.envs.episodes import Episode
from outrider.envs.vector import VectorEnv
from outrider.rollout.actors import Actor
from outrider.rollout.collector import Collector
from outrider.runs.console import Advance

STEPS_BETWEEN_LOOKS = 16


def shares_of(episodes: int, num_envs: int) -> list[int]:
    """Return how many of its first episodes count, for each environment.

    Counting the first episodes to finish instead would favour short ones.
    """
    return [math.ceil((episodes - env) / num_envs) for env in range(num_envs)]


def evaluate(
    actor: Actor,
    envs: VectorEnv,
    episodes: int,
    device: torch.device,
    limit: int | None = None,
    report: Advance = lambda *_: None,
) -> list[tuple[Episode, bool]]:
    """Return so many episodes of an actor on `device`, each with whether it terminated.

    It plays in rounds, which begin with a reset and are truncated after `limit` steps. One round is
    enough, except in a user's vector, where only each environment's first episode counts.
    """
    collector = Collector(envs, actor, STEPS_BETWEEN_LOOKS, device)
    most = 1 if envs.task.capabilities.is_vector else episodes  # of one environment in a round
    played: list[tuple[Episode, bool]] = []
    while len(played) < episodes:
        shares, length = np.minimum(shares_of(episodes - len(played), envs.num_envs), most), 0
        collector.reset()
        while shares.any() and length != limit:
            envs.pause(shares == 0)
            steps = min(STEPS_BETWEEN_LOOKS, limit - length) if limit else STEPS_BETWEEN_LOOKS
            for episode, terminated in collector.play(steps):
                if shares[episode.env]:
                    shares[episode.env] -= 1
                    played.append((episode, terminated))
            length += steps
            report(len(played), episodes, f"{len(played)} of {episodes} episodes, step {length:,}")
        for env in np.flatnonzero(shares).tolist():
            played.append((Episode(env, collector.step, float(envs.scores[env]), length), False))
    return played
