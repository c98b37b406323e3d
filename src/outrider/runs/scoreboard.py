"""What the training episodes have achieved."""

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from outrider.config.schema import Config
from outrider.envs.episodes import (
    Episode,
    achievement_scores,
    excess_cost,
    summarize,
    summed_keys,
    unlocked,
)
from outrider.envs.reading import MAX_INFO
from outrider.types import Metrics, State

WINDOW = 100
SCORED_STEPS = 1_000_000  # Crafter's official score is over the episodes of these first steps


class Scoreboard:
    def __init__(self, num_envs: int) -> None:
        self.recent: deque[Episode] = deque(maxlen=WINDOW)
        self._window: Metrics = {}  # the summary of those
        self.summed: set[str] = set()  # so that a rare key keeps its name, and is reported as 0
        self.total = 0
        self.has_finished = np.zeros(num_envs, bool)
        self.rooms: set[int] = set()
        self.achievements: Counter[str] = Counter()
        self.scored_episodes = 0

    def add(self, episodes: Sequence[Episode]) -> None:
        self.recent.extend(episodes)
        if episodes and len(self.summed) < MAX_INFO:
            self.summed |= summed_keys(episodes) | summed_keys(self.recent)
        self._window = summarize(self.recent, self.summed) if episodes else self._window
        self.total += len(episodes)
        for episode in episodes:
            self.has_finished[episode.env] = True
            if isinstance(rooms := episode.extras.get("room_ids"), list):
                self.rooms.update(rooms)
        scored = [episode for episode in episodes if episode.step <= SCORED_STEPS]
        self.achievements.update(unlocked(scored))
        self.scored_episodes += len(scored)

    def goals_met(self, config: Config) -> Metrics:
        """Return the stop conditions that hold, as "return" or "success" with its goal."""
        # Successes tend to end first, so an early window flatters even random play.
        if len(self.recent) < WINDOW or not self.has_finished.all():
            return {}
        if excess_cost(self._window, config.env.cost_limit):
            return {}
        goals = {"return": config.run.stop_at_return, "success": config.run.stop_at_success}
        window = self._window
        now = {"return": window["return_mean"], "success": window.get("success_rate", -1)}
        return {key: goal for key, goal in goals.items() if goal is not None and now[key] >= goal}

    def metrics(self) -> Metrics:
        rooms = {"rooms_total": len(self.rooms)} if self.rooms else {}
        achievements = achievement_scores(self.achievements, self.scored_episodes)
        return {"total": self.total, **self._window, **rooms, **achievements}

    def state_dict(self) -> State:
        return {
            "recent": [vars(episode) for episode in self.recent],
            "summed": sorted(self.summed),
            "total": self.total,
            "has_finished": self.has_finished,
            "rooms": sorted(self.rooms),
            "achievements": dict(self.achievements),
            "scored_episodes": self.scored_episodes,
        }

    def load_state_dict(self, state: State) -> None:
        self.recent = deque((Episode(**episode) for episode in state["recent"]), WINDOW)
        self.summed = set(state["summed"])
        self._window = summarize(self.recent, self.summed)
        self.total, finished = state["total"], state["has_finished"][: len(self.has_finished)]
        self.has_finished[: len(finished)] = finished  # the number of workers may have changed
        self.rooms, self.achievements = set(state["rooms"]), Counter(state["achievements"])
        self.scored_episodes = state["scored_episodes"]
