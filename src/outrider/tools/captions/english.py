"""The little grammar that captions need."""

from collections.abc import Sequence


def one(thing: str) -> str:
    return f"{'an' if thing[0] in 'aeiou' else 'a'} {thing}"


def steps(count: int, direction: str) -> str:
    return f"{count} step{'s' * (count != 1)} {direction}"


def offset(*axes: tuple[int, str, str]) -> str:
    """Each axis is a distance, its direction when positive, and its direction when negative."""
    return " and ".join(steps(abs(far), up if far > 0 else down) for far, up, down in axes if far)


def listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
