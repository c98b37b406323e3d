"""Saying how a replay fell short, from the back end's states."""

from outrider.envs.carried import differing
from outrider.types import State


def carried_between(before: State, after: State) -> list[str]:
    """The attributes that differ between two states to which the same seed and actions led."""
    if "attributes" not in before:
        return []
    return differing(before["attributes"][0], after["attributes"][0])


def why_not_replayed(state: State) -> str:
    if "why_not" in state:
        return str(state["why_not"])
    if "lengths" in state and state["lengths"] != [*map(len, state["actions"])]:
        return "an episode was too long to keep its actions for a replay"
    if "log" in state:
        return "the same seed and actions led the vector elsewhere, so its episodes start anew"
    return "the environment does not replay: the same seeds and actions led elsewhere"
