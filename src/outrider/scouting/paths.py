"""A path: a way that has been played whole, with its score at every step."""

from dataclasses import dataclass, field

import numpy as np

from outrider.envs.contract import concatenate
from outrider.scouting.simulator import Moment, Simulator
from outrider.scouting.ways import Way
from outrider.types import Array, Arrays, State

MARK = 8  # steps between the places where a path can be joined


@dataclass(frozen=True, eq=False)
class Path:
    seed: int
    actions: Array  # [n, width]
    scores: Array  # [n + 1]: before each step, and at the end
    gains: Array  # [n + 1]
    _marks: list[Way] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def marks(self) -> list[Way]:
        """The way to every `MARK`th step."""
        marks = self._marks
        if not marks:
            marks.append(Way(self.seed, None, self.actions[:0]))
        for t in range(len(marks) * MARK, len(self), MARK):
            marks.append(self._way(marks[-1], t))
        return marks

    @property
    def way(self) -> Way:
        return self._way(self.marks[-1], len(self))

    def changed_from(self, start: int, actions: Array, moments: list[Moment]) -> "Path":
        """`moments` are those from `start` on. Earlier marks stay, and so their snapshots serve."""
        scores = np.append(self.scores[:start], [each.score for each in moments])
        gains = np.append(self.gains[:start], [each.gains for each in moments])
        return Path(self.seed, actions, scores, gains, self.marks[: start // MARK + 1])

    def _way(self, parent: Way, t: int) -> Way:
        so_far = t, float(self.scores[t]), float(self.gains[t])
        return Way(self.seed, parent, self.actions[parent.length : t], *so_far)

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in ("seed", "actions", "scores", "gains")}


def play(simulator: Simulator, seed: int, actions: Array) -> list[Moment]:
    """From the reset, with no restore on the way: the first moment, and one for each step."""
    if not simulator.go_to(Way(seed, None, actions[:0])):
        return []
    moments = [simulator.now]
    while len(moments) <= len(actions) and simulator.can_take(actions[len(moments) - 1]):
        moments.append(simulator.step(actions[len(moments) - 1], is_replay=True))
    return moments


def path_of(way: Way, moments: list[Moment]) -> Path | None:
    """None if the way did not hold, in these moments of its being played again."""
    if len(moments) <= way.length or moments[-1].gains != way.gains:
        return None
    scores, gains = np.array([(each.score, each.gains) for each in moments]).T
    return Path(way.seed, way.all_actions(), scores, gains)


def frames_of(moments: list[Moment]) -> Arrays:
    """What each step was taken on."""
    return concatenate([each.observation for each in moments[:-1]])
