"""Private streams for users' code that draws from the global generators of Python, NumPy or torch.

There is one set of those in a process, so runs in several threads take turns.
"""

import pickle
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from outrider.types import State

_turn = threading.RLock()
_callers = threading.local()


class Generators:
    """What the global generators held when this was made, or last captured."""

    def __init__(self) -> None:
        self._next_word: int | None = None
        self.capture()

    def capture(self) -> None:
        """Python's is left one word further on, until the next `install`."""
        torch = sys.modules.get("torch")  # a subprocess of environments need not have it
        self._numpy = np.random.get_bit_generator()  # type: ignore[attr-defined]
        self._torch = torch and torch.default_generator.get_state()
        # Copying Python's state costs more than all the rest. Its next word tells if it has moved.
        if (word := random.getrandbits(32)) != self._next_word:
            version, words, spare = random.getstate()
            self._python = version, (*words[:-1], words[-1] - 1), spare  # the last is the position
            self._next_word = word if spare is None else None  # gauss() may use that up unseen

    def install(self) -> None:
        random.setstate(self._python)
        np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        if self._torch is not None:
            sys.modules["torch"].default_generator.set_state(self._torch)


def seed_globals(seed: int, detach: bool = False) -> None:
    """NumPy's is seeded in place, so `detach` it first from a `Generators` that must stay."""
    if detach:
        np.random.set_bit_generator(np.random.MT19937(0))  # type: ignore[attr-defined]
    random.seed(seed)
    np.random.seed(seed + 1)  # torch's is the same generator, and would give the same numbers
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def positions() -> dict[str, str]:
    """For each global generator by name, a text that changes whenever it is drawn from."""
    states = {"random": random.getstate(), "np.random": np.random.get_state(legacy=False)}
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.default_generator.get_state().numpy()
    return {name: pickle.dumps(state).hex() for name, state in states.items()}


def globals_state() -> State:
    """Of Python's and NumPy's, for a checkpoint."""
    version, words, spare = random.getstate()
    python = [version, np.array(words, np.uint32), spare]
    return {"python": python, "numpy": np.random.get_state(legacy=False)}


def load_globals(state: State) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(state["numpy"])


@contextmanager
def own_globals(seed: int | None = None) -> Iterator[None]:
    """Take this thread's turn at the global generators, and put the caller's back afterwards."""
    with _turn:
        outer, _callers.own = getattr(_callers, "own", None), Generators()
        try:
            if seed is not None:
                seed_globals(seed, detach=True)
            yield
        finally:
            _callers.own.install()
            _callers.own = outer


@contextmanager
def callers_globals() -> Iterator[None]:
    """Within `own_globals`: hand the generators and the turn back for a while."""
    own = Generators()
    _callers.own.install()
    _turn.release()
    try:
        yield
    finally:
        _turn.acquire()
        _callers.own.capture()
        own.install()
