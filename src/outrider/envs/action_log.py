"""The log of actions from which a back end replays its way back to a state."""

from math import prod

import numpy as np

from outrider.types import Array

MAX_BYTES = 16 << 20


class ActionLog:
    """The actions since a reset, as float32 arrays of one `shape`. It empties if it overflows."""

    def __init__(self, shape: tuple[int, ...], max_steps: int) -> None:
        self.shape, self._step_bytes = shape, 4 * prod(shape)
        self._max_steps = min(max_steps, MAX_BYTES // self._step_bytes)
        self.data, self.steps = bytearray(), 0

    def __len__(self) -> int:
        return len(self.data) // self._step_bytes

    @property
    def is_whole(self) -> bool:
        return self.steps <= self._max_steps

    def append(self, actions: Array) -> None:
        self.steps += 1
        if self.steps <= self._max_steps:
            self.data += actions.tobytes()
        else:
            self.data.clear()

    def clear(self) -> None:
        self.data, self.steps = bytearray(), 0

    def array(self) -> Array:
        return np.frombuffer(bytes(self.data), np.float32).reshape(-1, *self.shape)
