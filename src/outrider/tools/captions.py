"""Observations in plain English, of only what the agent can see."""

import string
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from outrider.envs.families.base import Env
from outrider.envs.families.crafter import CrafterEnv
from outrider.envs.families.minigrid import is_minigrid
from outrider.errors import UsageError
from outrider.spaces.trees import Space
from outrider.types import Array

DESCRIPTION = spaces.Text(100_000, charset=string.printable)
THINGS = ("unseen", "empty", "wall", "floor", "door", "key", "ball", "box", "goal", "lava", "agent")
COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
DOOR_STATES = ("open", "closed", "locked")
SCENERY = ("unseen", "empty", "wall")
DIRECTIONS = {"ahead": (0, -1), "to the left": (-1, 0), "to the right": (1, 0)}
VITALS = ("health", "food", "drink", "energy")
COUNTABLE = ("tree", "table", "furnace", "diamond", "path")


class Captions(gym.ObservationWrapper[Any, Any, Any]):
    """Adds `description` to each observation of a MiniGrid, BabyAI or Crafter environment.

    An observation that is no dict moves to the key `image`. `env` may also be a `crafter.Env`.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(CrafterEnv(env) if hasattr(env, "_local_view") else env)
        if (describe := captioner(self.env)) is None:
            raise UsageError("only MiniGrid, BabyAI and Crafter environments have captions.")
        self._describe = describe
        self.observation_space = with_description_space(self.env.observation_space)

    def observation(self, observation: Any) -> dict[str, Any]:
        return with_description(observation, self._describe())


def captioner(env: Env) -> Callable[[], str] | None:
    """Return a function that describes the latest observation of `env`, if there is one."""
    inner: Any = env.unwrapped
    if isinstance(inner, CrafterEnv):
        return lambda: describe_game(inner.game)
    if not is_minigrid(env):
        return None

    def describe() -> str:
        # Not from the observation, which a wrapper may have turned into pixels.
        grid, is_visible = inner.gen_obs_grid(env.get_wrapper_attr("agent_view_size"))
        return describe_view(grid.encode(is_visible))

    return describe


def with_description(observation: Any, description: Any) -> dict[str, Any]:
    parts = observation if isinstance(observation, dict) else {"image": observation}
    return {**parts, "description": description}


def with_description_space(space: Space) -> Space:
    parts = space.spaces if isinstance(space, spaces.Dict) else space
    return spaces.Dict(with_description(parts, DESCRIPTION))


def describe_view(view: Array) -> str:
    """Describe a MiniGrid view: [x, y, (thing, colour, state)], seen from the bottom centre."""
    own = len(view) // 2, view.shape[1] - 1
    held = "nothing" if THINGS[view[own][0]] in SCENERY else _name(view[own])  # it is drawn there
    sentences = [f"You carry {held}."]
    walls = [_steps(far, way) for way in DIRECTIONS if (far := _distance_to_wall(view, own, way))]
    if walls:
        sentences.append(f"There is a wall {_listing(walls)}.")
    seen = [
        (own[1] - y, x - own[0], view[x, y])
        for x in range(len(view))
        for y in range(view.shape[1])
        if (x, y) != own and THINGS[view[x, y, 0]] not in SCENERY
    ]
    for ahead, right, cell in sorted(seen, key=lambda item: item[0] + abs(item[1])):
        where = _offset((ahead, "ahead", "behind"), (right, "to the right", "to the left"))
        sentences.append(f"You see {_name(cell)} {where}.")
    return " ".join(sentences if seen else [*sentences, "You see no objects."])


def _name(cell: Array) -> str:
    thing, colour = THINGS[cell[0]], COLOURS[cell[1]]
    if thing == "door":
        return _one(f"{DOOR_STATES[cell[2]]} {colour} door")
    return "lava" if thing == "lava" else _one(f"{colour} {thing}")


def _distance_to_wall(view: Array, own: tuple[int, int], direction: str) -> int | None:
    (x, y), (across, down) = own, DIRECTIONS[direction]
    for far in range(1, view.shape[1] if down else len(view) // 2 + 1):
        if THINGS[view[x + far * across, y + far * down, 0]] == "wall":
            return far
    return None


def describe_game(game: Any) -> str:
    """Describe a Crafter screen: the tiles that are drawn around the player, and its items."""
    player, world = game._player, game._world
    (x, y), (across, down) = player.pos, game._local_view._grid // 2
    sentences = []
    if player.health <= 0 or player.sleeping:
        sentences.append("You are dead." if player.health <= 0 else "You are asleep.")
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
            where = _offset((dy, "south", "north"), (dx, "east", "west"))
            sentences.append(f"You see {kind} {where}.")

    items = player.inventory
    vitals = _listing([f"{name} is {items[name]}" for name in VITALS])
    held = [
        f"{n} {name.replace('_', ' ')}" for name, n in items.items() if n and name not in VITALS
    ]
    return " ".join([*sentences, f"Your {vitals}.", f"You have {_listing(held or ['nothing'])}."])


def _kind(material: str | None, thing: Any) -> str | None:
    if thing is not None:
        return _one(
            ("ripe " if getattr(thing, "ripe", False) else "") + type(thing).__name__.lower()
        )
    return _one(material) if material and material in COUNTABLE else material


def _one(thing: str) -> str:
    return f"{'an' if thing[0] in 'aeiou' else 'a'} {thing}"


def _steps(count: int, direction: str) -> str:
    return f"{count} step{'' if count == 1 else 's'} {direction}"


def _offset(*axes: tuple[int, str, str]) -> str:
    """Describe an offset. An axis is a distance, and its directions if positive and if negative."""
    return " and ".join(_steps(abs(far), up if far > 0 else down) for far, up, down in axes if far)


def _listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
