"""Scores of a competitive game: results against one opponent, and a rating against several."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from outrider.envs.episodes import Episode, return_key
from outrider.nets.actor_critic import ActorCritic
from outrider.state import Stateful
from outrider.types import Metrics, State

RUNGS = 3  # the earlier selves that an evaluation plays
RATINGS = np.arange(-4000.0, 8000.0)
LEAD = "lead"  # an episode's extra: its side's return less that of the others


def for_side(episode: Episode, names: Sequence[str], own: Sequence[bool]) -> Episode:
    """Return a game as one side saw it, with the mean return of its agents as the score."""
    returns, mine = np.array([episode.extras.get(return_key(n), 0) for n in names]), np.array(own)
    score = float(returns[mine].mean())
    extras = episode.extras | {LEAD: score - float(returns[~mine].mean())}
    return replace(episode, score=score, extras=extras, success=None)  # winning is what counts


def results(episodes: Sequence[Episode]) -> Metrics:
    """Return the shares of the games that were won, drawn and lost."""
    signs = np.sign([episode.extras[LEAD] for episode in episodes])
    outcomes = {"win_rate": 1, "draw_rate": 0, "loss_rate": -1}
    return {name: float(np.mean(signs == sign)) for name, sign in outcomes.items()}


def elo(opponents: Sequence[float], leads: Sequence[Sequence[float]]) -> float:
    """Return the rating at which the points expected against these ratings are those earned.

    A game earns from 0 to 1 in proportion to its lead, so a large pot counts for more than a small
    one. A draw with each opponent is added, which keeps the rating finite.
    """
    largest = max(np.abs(own).max() for own in leads) or 1
    earned = sum(np.sum(0.5 + 0.5 * np.array([*own, 0]) / largest) for own in leads)
    expected = sum(
        (len(own) + 1) / (1 + 10 ** ((rating - RATINGS) / 400))
        for rating, own in zip(opponents, leads, strict=True)
    )
    return float(RATINGS[np.argmin(np.abs(expected - earned))])


class Ladder(Stateful):
    """The selves of the last few evaluations, with their ratings. Random play has 0."""

    saved = ("rungs",)

    def __init__(self, frozen: ActorCritic) -> None:
        self.frozen = frozen
        self.rungs: list[State] = []

    def rate(
        self,
        network: ActorCritic,
        against_random: Sequence[Episode],
        play: Callable[[ActorCritic], list[tuple[Episode, bool]]],
    ) -> Metrics:
        """Play each earlier self, and add this one. Return its rating, and its results there."""
        matches = []
        for rung in self.rungs:
            self.frozen.load_state_dict(rung["weights"])
            matches.append([game for game, _ in play(self.frozen)])
        leads = [[game.extras[LEAD] for game in match] for match in (against_random, *matches)]
        rating = elo([0, *(rung["rating"] for rung in self.rungs)], leads)
        self.rungs = [*self.rungs, {"weights": network.snapshot(), "rating": rating}][-RUNGS:]
        past = results([game for match in matches for game in match]) if matches else {}
        return {"rating": rating} | {f"past_{name}": share for name, share in past.items()}
