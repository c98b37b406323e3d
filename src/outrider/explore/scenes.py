"""Telling apart the scenes of a game, such as its rooms, whatever moves in them."""

import numpy as np

from outrider.state import Stateful
from outrider.types import Array

SIDE, SHADES = 21, 16  # patches along each side of a picture, and their shades beside black
MAX_SCENES = 128


def shades_of(means: Array, peak: float) -> Array:
    """Return [n, patches] from [n, C, SIDE, SIDE]. Rounding up lets a faint pixel show on black."""
    shades: Array = np.ceil(means.mean(axis=1) * SHADES / (peak + 1))
    return shades.astype(np.uint8).reshape(len(means), -1)


class Scenes(Stateful):
    """A scene is known by its first picture, and differs from each other in a `share` of shades."""

    saved = ("firsts",)

    def __init__(self, share: float) -> None:
        self.share, self.firsts = share, np.zeros((0, SIDE**2), np.uint8)

    def __call__(self, shades: Array) -> Array:
        """Return each row's nearest scene. One that is far from all of them begins another."""
        while True:
            distances = (shades[:, None] != self.firsts).sum(axis=2)
            is_new = distances.min(axis=1, initial=SIDE**2) > self.share * SIDE**2
            if not is_new.any() or len(self.firsts) == MAX_SCENES:
                return np.asarray(distances.argmin(axis=1))
            self.firsts = np.vstack([self.firsts, shades[is_new.argmax()]])
