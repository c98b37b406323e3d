"""Walking the Dict and Tuple nesting of a Gymnasium space."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from gymnasium import spaces

from outrider.errors import UsageError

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
