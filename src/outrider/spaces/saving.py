"""Gymnasium's spaces as plain values, so that an agent loads without its environment."""

import numpy as np
from gymnasium import spaces

from outrider.spaces.trees import Space
from outrider.types import State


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
