"""A trajectory: the seed and actions that lead to a state, which is stored in no other form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from outrider.types import Array, State


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Trajectory:
    """A node of a tree: its parent's actions and a few more. The root is a reset."""

    seed: int
    parent: "Trajectory | None"
    actions: Array  # [n, width], from the parent's end
    length: int = 0  # this and the next two count from the reset
    score: float = 0.0
    collected: float = 0.0  # the sum of the positive rewards

    def lineage(self) -> Iterator["Trajectory"]:
        """Yield this node, and each ancestor up to the root."""
        trajectory: Trajectory | None = self
        while trajectory:
            yield trajectory
            trajectory = trajectory.parent

    def all_actions(self) -> Array:
        return np.concatenate([trajectory.actions for trajectory in self.lineage()][::-1])


def pack(trajectories: Sequence[Trajectory]) -> State:
    """Return trajectories as a few arrays, which hold each ancestor once."""
    numbers: dict[Trajectory | None, int] = {None: -1}
    nodes: list[Trajectory] = []
    for trajectory in trajectories:
        for node in (
            [*trajectory.lineage()][::-1] if trajectory.parent not in numbers else [trajectory]
        ):
            if node not in numbers:
                numbers[node] = len(nodes)
                nodes.append(node)
    links = [(node.seed, numbers[node.parent], node.length, len(node.actions)) for node in nodes]
    return {
        "links": np.array(links, np.int64).reshape(-1, 4),
        "scores": np.array([(node.score, node.collected) for node in nodes], float).reshape(-1, 2),
        "actions": np.concatenate([node.actions for node in nodes]) if nodes else np.zeros(0),
        "ways": np.array([numbers[trajectory] for trajectory in trajectories], np.int64),
    }


def unpack(state: State) -> list[Trajectory]:
    nodes: list[Trajectory] = []
    spans = pairwise([0, *state["links"][:, 3].cumsum()])
    for link, scores, span in zip(state["links"].tolist(), state["scores"], spans, strict=True):
        seed, parent, length, _ = link
        actions = state["actions"][slice(*span)].copy()
        before = nodes[parent] if parent >= 0 else None
        nodes.append(Trajectory(seed, before, actions, length, *scores.tolist()))
    return [nodes[number] for number in state["ways"]]
