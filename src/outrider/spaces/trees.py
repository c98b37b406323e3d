"""Walking the Dict and Tuple nesting of a Gymnasium space, and saving one as plain values."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from outrider.errors import UsageError
from outrider.types import State

Space: TypeAlias = spaces.Space[Any]
Path: TypeAlias = tuple[str | int, ...]

MAX_DEPTH, MAX_PARTS = 64, 10_000


def refuse_sprawling(space: Space, name: str) -> None:
    """Raise if a space is too deep or has too many parts. This ends even if it contains itself."""
    level, parts = [space], 0
    for _ in range(MAX_DEPTH + 1):
        nests = [part for part in level if isinstance(part, spaces.Dict | spaces.Tuple)]
        if not nests:
            return
        if (parts := parts + sum(map(len, nests))) > MAX_PARTS:
            raise UsageError(
                f"the {name} has more than {MAX_PARTS:,} parts. Join them into one Box or"
                " MultiDiscrete."
            )
        level = [part for nest in nests for _, part in children(nest)]
    raise UsageError(f"the {name} is nested more than {MAX_DEPTH} deep. Flatten it.")


def branches(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """Yield every Dict and Tuple, with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        for key, child in children(space):
            yield from branches(child, (*path, key))


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """Yield every space that is neither a Dict nor a Tuple, with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in children(space):
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def assemble(space: Space, leaf: Callable[[Path], Any], path: Path = ()) -> Any:
    """Return a value nested like `space`, whose leaves come from `leaf`."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(child, leaf, (*path, key)) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, leaf, (*path, index)) for index, child in enumerate(space))
    return leaf(path)


def dig(value: Any, path: Path) -> Any:
    """Return the part of a nested value at `path`."""
    for key in path:
        value = value[key]
    return value


def name_of(path: Path, root: str) -> str:
    """Return a path as a dotted name. A space without nesting is called `root`."""
    return ".".join(map(str, path)) or root


def children(space: "spaces.Dict | spaces.Tuple[Any]") -> Iterable[tuple[str | int, Space]]:
    return space.items() if isinstance(space, spaces.Dict) else enumerate(space)


def describe(space: Space) -> State:
    """Return a space as plain values, from which `rebuild` makes it again."""
    state: State
    match space:
        case spaces.Dict():
            state = {"keys": list(space), "parts": [describe(part) for part in space.values()]}
            return {"type": "Dict", **state}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe(part) for part in space]}
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Text():
            state = {"max_length": space.max_length, "min_length": space.min_length}
            return {"type": "Text", "charset": space.characters, **state}
    raise TypeError(space)


def rebuild(state: State) -> Space:
    match state["type"]:
        case "Dict":
            return spaces.Dict(list(zip(state["keys"], map(rebuild, state["parts"]), strict=True)))
        case "Tuple":
            return spaces.Tuple(map(rebuild, state["parts"]))
        case "Box":
            return spaces.Box(state["low"], state["high"], dtype=state["low"].dtype)
        case "Discrete":
            return spaces.Discrete(state["n"], start=state["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["nvec"], state["nvec"].dtype, start=state["start"])
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
        case "Text":
            lengths = {"max_length": state["max_length"], "min_length": state["min_length"]}
            return spaces.Text(charset=state["charset"], **lengths)
    raise ValueError(f"unknown space {state['type']!r}")
