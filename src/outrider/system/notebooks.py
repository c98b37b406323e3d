"""What differs in a notebook: how progress is shown, and what an interrupt does."""

import html
import importlib
import sys
import time
from contextlib import AbstractContextManager, suppress
from typing import Any

SECONDS_BETWEEN_DRAWINGS = 0.25


def is_notebook() -> bool:
    """Whether this process is the kernel of Jupyter, Colab or an editor."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


def returning_on_interrupt() -> AbstractContextManager[None]:
    """Around work that saves itself. A cell goes on to its result, where a script would end."""
    return suppress(*[KeyboardInterrupt] * is_notebook())


class Bar:
    """One output of a cell that is redrawn. It needs no widgets."""

    def __init__(self, label: str) -> None:
        self._label, self._due = label, 0.0
        self._handle: Any = None
        self._undrawn: tuple[float, str] | None = None

    def advance(self, share: float, detail: str) -> None:
        self._undrawn = share, detail
        if time.monotonic() >= self._due:
            self.draw()

    def draw(self) -> None:
        if self._undrawn is None:
            return
        share, detail = self._undrawn
        text = f"{share:4.0%}  {detail}"
        bar = f'<progress value="{share:.4f}"></progress>'
        data = {
            "text/plain": f"{self._label} {text}",
            "text/html": f"<samp>{self._label} {bar} {html.escape(text)}</samp>",
        }
        if self._handle is None:
            display = importlib.import_module("IPython.display").display
            self._handle = display(data, raw=True, display_id=True)
        else:
            self._handle.update(data, raw=True)
        self._undrawn, self._due = None, time.monotonic() + SECONDS_BETWEEN_DRAWINGS

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.draw()
