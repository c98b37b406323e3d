"""What the training episodes have achieved."""

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from outrider.core.episodes import Episode, achievement_scores, summarize, unlocked
from outrider.core.types import Metrics, State

WINDOW = 100
SCORED_STEPS = 1_000_000  # Crafter's official score is over the episodes of these first steps


class Scoreboard:
    def __init__(self, num_envs: int) -> None:
        self.recent: deque[Episode] = deque(maxlen=WINDOW)
        self.total = 0
        self.has_finished = np.zeros(num_envs, bool)
        self.rooms: set[int] = set()
        self.achievements: Counter[str] = Counter()
        self.scored_episodes = 0

    def add(self, episodes: Sequence[Episode]) -> None:
        self.recent.extend(episodes)
        self.total += len(episodes)
        for episode in episodes:
            self.has_finished[episode.env] = True
            if isinstance(rooms := episode.extras.get("room_ids"), list):
                self.rooms.update(rooms)
        scored = [episode for episode in episodes if episode.step <= SCORED_STEPS]
        self.achievements.update(unlocked(scored))
        self.scored_episodes += len(scored)

    @property
    def is_representative(self) -> bool:
        """Successes tend to end first, so an early window flatters even random play."""
        return len(self.recent) == WINDOW and bool(self.has_finished.all())

    def metrics(self) -> Metrics:
        rooms = {"rooms_total": len(self.rooms)} if self.rooms else {}
        achievements = achievement_scores(self.achievements, self.scored_episodes)
        return {"total": self.total, **summarize(self.recent), **rooms, **achievements}

    def state_dict(self) -> State:
        return {
            "recent": [vars(episode) for episode in self.recent],
            "total": self.total,
            "has_finished": self.has_finished,
            "rooms": sorted(self.rooms),
            "achievements": dict(self.achievements),
            "scored_episodes": self.scored_episodes,
        }

    def load_state_dict(self, state: State) -> None:
        self.recent = deque((Episode(**episode) for episode in state["recent"]), WINDOW)
        self.total, self.has_finished = state["total"], state["has_finished"]
        self.rooms, self.achievements = set(state["rooms"]), Counter(state["achievements"])
        self.scored_episodes = state["scored_episodes"]
