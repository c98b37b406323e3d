"""Timing the parts of an update."""

from collections import defaultdict
from time import perf_counter

from outrider.types import Metrics


class Clock:
    """A stopwatch with named laps."""

    def __init__(self) -> None:
        self._laps: defaultdict[str, float] = defaultdict(float)
        self._mark = perf_counter()

    def lap(self, name: str) -> None:
        """Charge the time since the last lap to `name`."""
        now = perf_counter()
        self._laps[name] += now - self._mark
        self._mark = now

    def take(self) -> Metrics:
        """Return the seconds under each name since the last call."""
        laps, self._laps = self._laps, defaultdict(float)
        return dict(laps)
