"""One habit for saving: an object lists the attributes that change, and they round-trip."""

from typing import Any, ClassVar

import numpy as np

from outrider.types import State


class Stateful:
    """Gives `state_dict` and `load_state_dict` over the attributes named in `saved`."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        return {name: _capture(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, _restore(getattr(self, name), state[name]))


def _owns_state(value: Any) -> bool:
    return hasattr(value, "state_dict")


def _is_parts(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(_owns_state, value.values()))


def _capture(value: Any) -> Any:
    if _owns_state(value):
        return value.state_dict()
    if _is_parts(value):
        return {name: part.state_dict() for name, part in value.items()}
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value


def _restore(current: Any, saved: Any) -> Any:
    if _owns_state(current):
        current.load_state_dict(saved)
    elif _is_parts(current):
        for name, part in current.items():
            part.load_state_dict(saved[name])
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
    elif hasattr(current, "copy_"):  # a tensor keeps its device, and its place in compiled code
        current.copy_(saved)
    else:
        return saved
    return current
