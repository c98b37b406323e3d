"""Walking the Dict and Tuple nesting of a Gymnasium space."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from gymnasium import spaces

Space: TypeAlias = spaces.Space[Any]
Path: TypeAlias = tuple[str | int, ...]


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """Every space that is neither a Dict nor a Tuple, with the keys that lead to it."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from leaves(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space):
            yield from leaves(child, (*path, index))
    else:
        yield path, space


def assemble(space: Space, leaf: Callable[[Path], Any], path: Path = ()) -> Any:
    """A value nested like `space`, whose leaves come from `leaf`."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(child, leaf, (*path, key)) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, leaf, (*path, index)) for index, child in enumerate(space))
    return leaf(path)


def dig(value: Any, path: Path) -> Any:
    """The part of a nested value at `path`."""
    for key in path:
        value = value[key]
    return value


def name_of(path: Path, root: str) -> str:
    """A path as a dotted name; a space without nesting is called `root`."""
    return ".".join(map(str, path)) or root
