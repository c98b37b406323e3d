"""Telling apart the scenes of a game, such as its rooms, whatever moves in them."""

import numpy as np

from outrider.state import Stateful
from outrider.types import Array

SIDE, SHADES = 21, 16  # patches along each side of a picture, and their shades beside black
NEW_SCENE, MAX_SCENES = 0.08, 128  # a new scene differs from each known one in this share


class Scenes(Stateful):
    """A scene is known by the shades of its first picture."""

    saved = ("firsts",)

    def __init__(self) -> None:
        self.firsts = np.zeros((0, SIDE**2), np.uint8)

    def __call__(self, shades: Array) -> Array:
        """Return each row's nearest scene. One that is far from all of them begins another."""
        distances = [(shades != first).mean(1) for first in self.firsts]
        while len(distances) < MAX_SCENES:
            is_new = np.min([np.ones(len(shades)), *distances], axis=0) > NEW_SCENE
            if not is_new.any():
                break
            self.firsts = np.vstack([self.firsts, shades[is_new.argmax()]])
            distances.append((shades != self.firsts[-1]).mean(1))
        return np.asarray(np.argmin(distances, axis=0))
