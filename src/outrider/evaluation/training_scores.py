"""The scores of the latest training episodes, which stand in where an evaluation cannot play."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from outrider.envs.episodes import Episode, summarize
from outrider.trainer import Outcome
from outrider.types import Metrics, State


class TrainingScores:
    """Scores from the run's log of episodes, so that a resumed run has those of an unbroken one.

    Short episodes finish first, so a window always has at least `least` episodes.
    """

    def __init__(
        self, log: Path, every: int, least: int, unlogged: Callable[[], Outcome | None]
    ) -> None:
        self.log, self.every, self.least, self.unlogged = log, every, least, unlogged
        self._logged: deque[Episode] = deque()
        self._bytes_read = 0

    def __call__(self, step: int) -> Metrics:
        """Return the scores of those that ended in the last `every` steps, or none if none did."""
        since, logged = step - self.every, self._logged
        for episode in self._newly_logged():
            logged.append(episode)
            while len(logged) > self.least and logged[0].step <= since:
                logged.popleft()
        newest = outcome.episodes if (outcome := self.unlogged()) else []
        episodes = [*logged, *(_episode(each.row() | {"step": step}) for each in newest)]
        count = sum(episode.step > since for episode in episodes)
        if not count or len(episodes) < self.least:
            return {}
        episodes = episodes[-max(count, self.least) :]
        return {"episodes": len(episodes), **summarize(episodes)}

    def _newly_logged(self) -> Iterator[Episode]:
        if not self.log.exists():
            return
        with self.log.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                with suppress(
                    ValueError, KeyError, TypeError, AttributeError
                ):  # the user may have edited it
                    yield _episode(json.loads(line))
            self._bytes_read = file.tell()


def _episode(row: State) -> Episode:
    step, score, length, success = (row.pop(key) for key in ("step", "return", "length", "success"))
    return Episode(0, step, score, length, success, extras=row)
