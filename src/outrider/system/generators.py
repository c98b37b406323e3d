"""Private streams for users' code that draws from the global generators of Python, NumPy or torch.

There is one set of those in a process, so runs in several threads take turns. torch has one for
each GPU too. CUDA's exist only once CUDA has started, which nothing here causes. A stream that has
no state for a GPU starts from its seed for the CPU, as it would after `torch.manual_seed`.
"""

import pickle
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from outrider.types import State

_turn = threading.RLock()
_callers = threading.local()


class Generators:
    """A snapshot of the global generators, which `install` puts back."""

    def __init__(self) -> None:
        self._next_word: int | None = None
        self.capture()

    def capture(self) -> None:
        """Take the snapshot. This leaves Python's generator one word ahead until `install`."""
        torch = sys.modules.get("torch")  # a subprocess of environments need not have it
        self._numpy = np.random.get_bit_generator()  # type: ignore[attr-defined]
        self._torch = torch and torch.default_generator.get_state()
        self._gpus = {name: gpu.get_state() for name, gpu in _on_gpus(torch).items()}
        # Copying Python's state costs more than all the rest. Its next word tells if it has moved.
        if (word := random.getrandbits(32)) != self._next_word:
            version, words, spare = random.getstate()
            self._python = version, (*words[:-1], words[-1] - 1), spare  # the last is the position
            self._next_word = word if spare is None else None  # gauss() may use that up unseen

    def install(self) -> None:
        random.setstate(self._python)
        np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        if self._torch is not None:
            torch = sys.modules["torch"]
            torch.default_generator.set_state(self._torch)
            for name, generator in _on_gpus(torch).items():
                if name in self._gpus:
                    generator.set_state(self._gpus[name])
                else:
                    generator.manual_seed(torch.initial_seed())


def seed_globals(seed: int, detach: bool = False) -> None:
    """Seed the global generators. `detach` spares a snapshot that shares NumPy's generator."""
    if detach:
        np.random.set_bit_generator(np.random.MT19937(0))  # type: ignore[attr-defined]
    random.seed(seed)
    np.random.seed(seed + 1)  # torch's is the same generator, and would give the same numbers
    if torch := sys.modules.get("torch"):
        _seed_cuda_when_it_starts(torch)
        for generator in (torch.default_generator, *_on_gpus(torch).values()):
            generator.manual_seed(seed)


def positions() -> dict[str, str]:
    """Return, for each global generator, a text that changes whenever it is drawn from."""
    states = {"random": random.getstate(), "np.random": np.random.get_state(legacy=False)}
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.default_generator.get_state().numpy()
    states |= _gpu_states()
    return {name: pickle.dumps(state).hex() for name, state in states.items()}


def globals_state() -> State:
    """Return the states of Python's, NumPy's and any GPU's generators, for a checkpoint."""
    version, words, spare = random.getstate()
    python = [version, np.array(words, np.uint32), spare]
    return {"python": python, "numpy": np.random.get_state(legacy=False), **_gpu_states()}


def load_globals(state: State) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(state["numpy"])
    for name, generator in _on_gpus(torch := sys.modules.get("torch")).items():
        if torch and name in state:  # it may come from a machine with other devices
            generator.set_state(torch.tensor(state[name], device="cpu"))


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


def _on_gpus(torch: Any) -> dict[str, Any]:
    """Return the GPUs' generators by device. Their states are on the host, so no call waits."""
    if torch and torch.cuda.is_initialized():
        return {f"cuda:{i}": gpu for i, gpu in enumerate(torch.cuda.default_generators)}
    return _on_mps(torch) if torch else {}


@cache
def _on_mps(torch: Any) -> dict[str, Any]:
    if not (mps := torch.mps).is_available():
        return {}
    calls = {"get_state": mps.get_rng_state, "set_state": mps.set_rng_state}
    return {"mps": SimpleNamespace(**calls, manual_seed=mps.manual_seed)}


def _gpu_states() -> State:
    generators = _on_gpus(sys.modules.get("torch"))
    return {name: generator.get_state().numpy() for name, generator in generators.items()}


@cache
def _seed_cuda_when_it_starts(torch: Any) -> None:
    """Have the stream that starts CUDA seed it, as in a simulator's constructor.

    `torch.cuda.manual_seed_all` would be slow, and would replace a seed that the caller has given.
    """

    def seed() -> None:
        for generator in torch.cuda.default_generators:
            generator.manual_seed(torch.initial_seed())

    if not torch.cuda.is_initialized():
        torch.cuda._lazy_call(seed)
