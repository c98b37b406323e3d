"""A MiniGrid view in words. It reads the view alone, so it can tell nothing that is hidden."""

from outrider.tools.captions.english import listing, offset, one, steps
from outrider.types import Array

THINGS = ("unseen", "empty", "wall", "floor", "door", "key", "ball", "box", "goal", "lava", "agent")
COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
DOOR_STATES = ("open", "closed", "locked")
SCENERY = ("unseen", "empty", "wall")
DIRECTIONS = {"ahead": (0, -1), "to the left": (-1, 0), "to the right": (1, 0)}


def describe_view(view: Array) -> str:
    """`view` is [x, y, (thing, colour, state)], with the agent at the bottom centre, facing up."""
    own = len(view) // 2, view.shape[1] - 1
    held = "nothing" if THINGS[view[own][0]] in SCENERY else _name(view[own])  # it is drawn there
    sentences = [f"You carry {held}."]
    walls = [steps(far, way) for way in DIRECTIONS if (far := _distance_to_wall(view, own, way))]
    if walls:
        sentences.append(f"There is a wall {listing(walls)}.")
    seen = [
        (own[1] - y, x - own[0], view[x, y])
        for x in range(len(view))
        for y in range(view.shape[1])
        if (x, y) != own and THINGS[view[x, y, 0]] not in SCENERY
    ]
    for ahead, right, cell in sorted(seen, key=lambda each: each[0] + abs(each[1])):
        where = offset((ahead, "ahead", "behind"), (right, "to the right", "to the left"))
        sentences.append(f"You see {_name(cell)} {where}.")
    return " ".join(sentences if seen else [*sentences, "You see no objects."])


def _name(cell: Array) -> str:
    thing, colour = THINGS[cell[0]], COLOURS[cell[1]]
    if thing == "door":
        return one(f"{DOOR_STATES[cell[2]]} {colour} door")
    return "lava" if thing == "lava" else one(f"{colour} {thing}")


def _distance_to_wall(view: Array, own: tuple[int, int], direction: str) -> int | None:
    (x, y), (across, down) = own, DIRECTIONS[direction]
    for far in range(1, view.shape[1] if down else len(view) // 2 + 1):
        if THINGS[view[x + far * across, y + far * down, 0]] == "wall":
            return far
    return None
