"""Saying how a replay fell short, from the back end's states."""

from outrider.types import State


def why_not_replayed(state: State) -> str:
    if "why_not" in state:
        return str(state["why_not"])
    if "lengths" in state and state["lengths"] != [*map(len, state["actions"])]:
        return "an episode was too long to keep its actions for a replay"
    if "log" in state:
        return "the same seed and actions led the vector elsewhere, so its episodes start anew"
    first = state["carried"][0] if "carried" in state else None
    names = ", ".join(sorted(first["unsaved"])[:5]) if first else ""
    hint = f", perhaps through {names}, which cannot be saved" if names else ""
    return f"the environment does not replay: the same seeds and actions led elsewhere{hint}"
