"""Noticing that float32 rounds a signal away, which no single observation can show."""

import numpy as np

from outrider.spaces.fields import Field
from outrider.spaces.reading import MisfitError
from outrider.types import Array

SAMPLES, COLUMNS = 64, 4096  # of a wider observation, the largest numbers are watched
SIGNAL = 1e-4  # a smaller difference may be a solver's jitter
LOST = 0.4  # the share of a number's differences that may vanish


class Rounding:
    """Keeps the first values of a field that arrives in more than 32 bits, as they were given."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.is_watching = field.dtype == np.float32
        self._narrow = 0  # how many batches lost nothing
        self._rows: list[Array] = []
        self._columns: Array = np.empty(0, int)

    def watch(self, batch: Array) -> None:
        """Refuses the field if, once there are enough samples, its signal is lost."""
        if np.can_cast(batch.dtype, np.float32):
            self._narrow += 1
            self.is_watching = self._narrow < SAMPLES
            return
        rows = batch.reshape(len(batch), -1)
        if not self._rows:
            self._columns = np.argsort(-np.abs(rows[0].astype(float)))[:COLUMNS]
        self._rows += list(rows[: SAMPLES - len(self._rows), self._columns])
        if len(self._rows) == SAMPLES:
            self.is_watching = False
            if loss := self.loss():
                raise MisfitError(f"{loss} If it is noise, use --env.exact-observations false.")

    def loss(self, signal: float = SIGNAL) -> str | None:
        """What is lost, counting differences of at least `signal`, and the remedy."""
        if len(self._rows) < 2:
            return None
        given = np.sort(self._rows, axis=0)
        with np.errstate(all="ignore"):  # values that are not finite have their own refusal
            gaps, stored = np.diff(given, axis=0), given.astype(np.float32)
            differs = gaps >= signal
        lost = differs & (stored[1:] == stored[:-1]) & np.isfinite(stored[1:])
        for column in np.flatnonzero(lost.sum(0) > LOST * differs.sum(0)):
            row = np.argmax(lost[:, column])
            return (
                f"{self.field.title} loses its signal in float32: its number"
                f" {self._columns[column]} was {given[row, column]} and {given[row + 1, column]}"
                f" in {given.dtype}, and float32 rounds both to {float(stored[row, column])}."
                " Subtract an offset in the environment."
            )
        return None
