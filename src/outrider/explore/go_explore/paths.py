"""A path: a trajectory that has been replayed from its reset, with its score at every step."""

from dataclasses import dataclass, field

import numpy as np

from outrider.envs.contract import concatenate
from outrider.explore.go_explore.search_env import SearchEnv, SearchStep
from outrider.explore.go_explore.trajectories import Trajectory
from outrider.types import Array, Arrays, State

START_INTERVAL = 8  # steps between the states from which a practice episode can start


@dataclass(frozen=True, eq=False)
class Path:
    seed: int
    actions: Array  # [n, width]
    scores: Array  # [n + 1]: before each step, and at the end
    collected: Array  # [n + 1]
    _start_states: list[Trajectory] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def start_states(self) -> list[Trajectory]:
        """The trajectory to every `START_INTERVAL`th step."""
        start_states = self._start_states
        if not start_states:
            start_states.append(Trajectory(self.seed, None, self.actions[:0]))
        for t in range(len(start_states) * START_INTERVAL, len(self), START_INTERVAL):
            start_states.append(self._trajectory(start_states[-1], t))
        return start_states

    @property
    def trajectory(self) -> Trajectory:
        return self._trajectory(self.start_states[-1], len(self))

    def changed_from(self, start: int, actions: Array, visited: list[SearchStep]) -> "Path":
        """Return the path as `visited` from `start` on. Earlier snapshots stay valid."""
        scores = np.append(self.scores[:start], [step.score for step in visited])
        collected = np.append(self.collected[:start], [step.collected for step in visited])
        return Path(
            self.seed, actions, scores, collected, self.start_states[: start // START_INTERVAL + 1]
        )

    def _trajectory(self, parent: Trajectory, t: int) -> Trajectory:
        so_far = t, float(self.scores[t]), float(self.collected[t])
        return Trajectory(self.seed, parent, self.actions[parent.length : t], *so_far)

    def state_dict(self) -> State:
        state = {"seed": self.seed, "actions": self.actions, "scores": self.scores}
        return state | {"gains": self.collected}

    @classmethod
    def from_state(cls, state: State) -> "Path":
        return cls(state["seed"], state["actions"], state["scores"], state["gains"])


def play(env: SearchEnv, seed: int, actions: Array) -> list[SearchStep]:
    """Replay actions from a reset, and return the first state and each that follows."""
    if not env.go_to(Trajectory(seed, None, actions[:0])):
        return []
    visited = [env.now]
    while len(visited) <= len(actions) and env.can_take(actions[len(visited) - 1]):
        visited.append(env.step(actions[len(visited) - 1], is_replay=True))
    return visited


def path_of(trajectory: Trajectory, visited: list[SearchStep]) -> Path | None:
    """Return a replayed trajectory as a path, or None if the replay went another way."""
    if len(visited) <= trajectory.length or visited[-1].collected != trajectory.collected:
        return None
    scores, collected = np.array([(step.score, step.collected) for step in visited]).T
    return Path(trajectory.seed, trajectory.all_actions(), scores, collected)


def frames_of(visited: list[SearchStep]) -> Arrays:
    """Return the observation on which each action was taken."""
    return concatenate([step.observation for step in visited[:-1]])
