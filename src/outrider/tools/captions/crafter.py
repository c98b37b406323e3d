"""A Crafter screen in words: the tiles that are drawn around the player, and its items."""

from typing import Any

from outrider.tools.captions.english import listing, offset, one

VITALS = ("health", "food", "drink", "energy")
COUNTABLE = ("tree", "table", "furnace", "diamond", "path")


def describe_game(game: Any) -> str:
    player, world = game._player, game._world
    (x, y), (across, down) = player.pos, game._local_view._grid // 2
    sentences = ["You are dead."] if player.health <= 0 else ["You are asleep."] * player.sleeping
    faced = _kind(*world[x + player.facing[0], y + player.facing[1]])
    sentences.append(f"You face {faced or 'the edge of the world'}.")

    tiles = [(dx, dy) for dy in range(-down, down + 1) for dx in range(-across, across + 1)]
    nearest: dict[str | None, tuple[int, int]] = {}
    for dx, dy in sorted(tiles, key=lambda tile: abs(tile[0]) + abs(tile[1]))[1:]:
        material, thing = world[x + dx, y + dy]
        for kind in (_kind(material, thing), _kind(material, None)):
            nearest.setdefault(kind, (dx, dy))
    for kind, (dx, dy) in nearest.items():
        if kind:
            where = offset((dy, "south", "north"), (dx, "east", "west"))
            sentences.append(f"You see {kind} {where}.")

    items = player.inventory
    vitals = listing([f"{name} is {items[name]}" for name in VITALS])
    held = [
        f"{n} {name.replace('_', ' ')}" for name, n in items.items() if n and name not in VITALS
    ]
    return " ".join([*sentences, f"Your {vitals}.", f"You have {listing(held or ['nothing'])}."])


def _kind(material: str | None, thing: Any) -> str | None:
    if thing is not None:
        return one("ripe " * getattr(thing, "ripe", False) + type(thing).__name__.lower())
    return one(material) if material and material in COUNTABLE else material
