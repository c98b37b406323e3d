"""A way: the seed and the actions that lead to a state. It is all that is stored of one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from outrider.types import Array, State


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Way:
    """Ways form a tree: each is its parent's and a few more actions. A root is a reset."""

    seed: int
    parent: "Way | None"
    actions: Array  # [n, width], from the parent's end
    length: int = 0  # this and the next two count from the reset
    score: float = 0.0
    gains: float = 0.0  # the sum of the positive rewards

    def lineage(self) -> Iterator["Way"]:
        """Itself, and each ancestor up to the root."""
        way: Way | None = self
        while way:
            yield way
            way = way.parent

    def all_actions(self) -> Array:
        return np.concatenate([way.actions for way in self.lineage()][::-1])


def pack(ways: Sequence[Way]) -> State:
    """As a few arrays, with each ancestor once."""
    numbers: dict[Way | None, int] = {None: -1}
    nodes: list[Way] = []
    for way in ways:
        for each in [*way.lineage()][::-1] if way.parent not in numbers else [way]:
            if each not in numbers:
                numbers[each] = len(nodes)
                nodes.append(each)
    links = [(e.seed, numbers[e.parent], e.length, len(e.actions)) for e in nodes]
    return {
        "links": np.array(links, np.int64).reshape(-1, 4),
        "scores": np.array([(e.score, e.gains) for e in nodes], float).reshape(-1, 2),
        "actions": np.concatenate([e.actions for e in nodes]) if nodes else np.zeros(0),
        "ways": np.array([numbers[way] for way in ways], np.int64),
    }


def unpack(state: State) -> list[Way]:
    nodes: list[Way] = []
    spans = pairwise([0, *state["links"][:, 3].cumsum()])
    for link, scores, span in zip(state["links"].tolist(), state["scores"], spans, strict=True):
        seed, parent, length, _ = link
        actions = state["actions"][slice(*span)].copy()
        before = nodes[parent] if parent >= 0 else None
        nodes.append(Way(seed, before, actions, length, *scores.tolist()))
    return [nodes[number] for number in state["ways"]]
