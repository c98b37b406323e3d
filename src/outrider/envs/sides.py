"""Finding out from random play whether a game's agents compete, and which of them are a team."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.errors import RunError
from outrider.spaces.fields import MASK
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array

EPISODES, STEPS = 64, 5000  # whichever comes first
PATIENCE = 4  # so many times the steps, while episodes are few or none has had a return
FEW = 8  # episodes, whose returns may nearly cancel by chance
CANCELS = 0.1  # the variance of rivals' total return, as a share of the sum of their own
OPPOSED = -4  # standard errors, by which the correlation of two rivals' returns is below 0
ALLIED = 0.9  # the correlation of team-mates' returns


class Survey(NamedTuple):
    sides: tuple[int, ...]  # of each agent
    length: float  # of an episode, in steps
    is_timed: bool  # whether most episodes are truncated

    @property
    def compete(self) -> bool:
        return len({*self.sides}) > 1


def survey(task: Task, sides: tuple[int, ...] | None = None) -> Survey:
    """Play a game at random, to find its length, and its `sides` unless they are given.

    If it fails, training will meet that too, and save what it can.
    """
    assert task.agents
    seeds = Seeds(0, Purpose.PROBE)
    rng, returns, steps = seeds.generator(), [np.zeros(len(task.agents.names))], 0
    truncations = 0
    with closing(open_envs(task, 1, seeds)) as envs, suppress(RunError):
        envs.reset()
        while len(returns) <= EPISODES and steps < STEPS * PATIENCE:
            if steps >= STEPS and len(returns) > FEW and np.any(returns):
                break
            step, _ = envs.step(envs.spaces.actions.sample(rng, 1, envs.observations.get(MASK)))
            returns[-1], steps = returns[-1] + step.signals["rewards"][0], steps + 1
            if step.done[0]:
                returns.append(0 * returns[-1])
                truncations += not step.terminated[0]
    whole = returns[:-1] or returns
    length, is_timed = max(steps / len(whole), 1), 2 * truncations > len(whole)
    return Survey(sides or sides_of(np.array(whole)), length, is_timed)


def describe_sides(names: Sequence[str], sides: Sequence[int]) -> str:
    """Return a sentence that says who plays with whom."""
    teams = [[n for n, own in zip(names, sides, strict=True) if own == side] for side in {*sides}]
    if len(teams) == 1:
        return f"Its {len(names)} agents are a team. If they compete, give --agents.sides."
    return f"Its agents compete: {' against '.join(map(', '.join, teams)):.300}."


def sides_of(returns: Array) -> tuple[int, ...]:
    """Return each agent's side, given the [episodes, agents] returns.

    Agents compete if what one gains the others lose, or if two have clearly opposite fortunes.
    """
    totals, tolerance = returns.sum(axis=1), 1e-6 * np.abs(returns).max()
    is_zero_sum = np.abs(totals).max() <= tolerance
    centered = returns if is_zero_sum else returns - returns.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0)
    correlations = centered.T @ centered / (np.outer(norms, norms) + 1e-300)
    is_constant_sum = np.ptp(totals) <= tolerance < norms.max()
    nearly_cancel = len(returns) >= FEW and totals.var() < CANCELS * returns.var(axis=0).sum()
    is_constant_sum |= nearly_cancel and tolerance < norms.max()
    if not (is_constant_sum or correlations.min() * np.sqrt(len(returns)) <= OPPOSED):
        return (0,) * len(norms)
    leaders = ((correlations >= ALLIED) | np.eye(len(norms), dtype=bool)).argmax(axis=1)
    return tuple(map(int, np.unique(leaders, return_inverse=True)[1]))
