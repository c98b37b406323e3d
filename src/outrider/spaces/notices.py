"""What was guessed from the spaces, each with the option that overrides it."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from outrider.spaces.actions import WIDE, ContinuousActions
from outrider.spaces.fields import by_shape
from outrider.spaces.spaces import Spaces
from outrider.spaces.trees import dig, name_of

MANY_NUMBERS = 1000
MOST = 8  # notices of one kind


class Notice(NamedTuple):
    text: str
    is_warning: bool = False  # a wrong guess is likely, and then nothing is learned


def notices(spaces: Spaces) -> Iterator[Notice]:
    """Yield what was guessed from the spaces, for `check` and for the start of a run."""
    yield from islice(_of_layouts(spaces), MOST)
    yield from islice(_of_actions(spaces), MOST)
    yield from islice(_of_readings(spaces), MOST)
    if spaces.critic_keys:
        names = ", ".join(spaces.critic_keys[:MOST])
        yield Notice(f"Only the critic reads {names}; --env.critic-keys overrides this.")


def _of_readings(spaces: Spaces) -> Iterator[Notice]:
    for field in spaces.fields:
        if field.offset is not None:
            yield Notice(f"An offset is subtracted from {field.name}, which float32 would round.")
        elif field.split == "characters":
            yield Notice(f"{field.name} is read by characters, since its words seldom recur.")
        elif (
            dig(spaces.observation, field.path).dtype == np.uint8 != field.dtype
            and field.is_spatial
        ):
            yield Notice(f"{field.name} stays far below its bound, so it is not divided by that.")


def _of_layouts(spaces: Spaces) -> Iterator[Notice]:
    for field in spaces.fields if spaces.layout != "flat" else ():
        name, shape = field.name, field.declared
        if field.kind == "image" and spaces.layout in ("auto", "grid"):
            what = f"a stack of {shape[0]} images" if len(shape) == 4 else "an image"
            yield Notice(
                f"Guessing that {name} is {what} with its channels"
                f" {'last' if field.channels_last else 'first'}; --env.image-layout overrides this."
            )
        elif field.kind == "vector" and by_shape(dig(spaces.observation, field.path)) != "flat":
            yield Notice(
                f"Guessing that {name} {shape} is a table of numbers, and no image;"
                " --env.image-layout chw or hwc overrides this."
            )
        elif field.kind == "vector" and len(shape) > 3 and math.prod(shape) >= MANY_NUMBERS:
            yield Notice(
                f"{name} {shape} is read as plain numbers, without convolutions. If it holds"
                " images, give it at most 4 axes, with --env.image-layout chw or hwc. If not,"
                " --env.image-layout flat says so.",
                is_warning=True,
            )


def _of_actions(spaces: Spaces) -> Iterator[Notice]:
    for path, part in spaces.actions.parts.items():
        if not isinstance(part, ContinuousActions):
            continue
        spans = part.high / 2 - part.low / 2
        for i in np.flatnonzero((spans >= WIDE) | ~np.isclose(part.scale, spans, rtol=0.01)):
            name = name_of(path, "the action") + (f"[{i}]" if len(spans) > 1 else "")
            yield Notice(
                f"The bounds of {name} are {part.low[i]:g} to {part.high[i]:g}, and the policy"
                f" begins at about {part.centre[i]:g} +/- {part.scale[i]:g}; --env.action-scale"
                " overrides this."
            )
