"""What the user sees: a live bar on a terminal, plain lines elsewhere, and console.log."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO, cast

from rich.console import Console as Terminal
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from outrider.settings.running import AIDS
from outrider.system.notebooks import Bar, is_notebook
from outrider.types import Metrics

SECONDS_BETWEEN_LINES = 5.0

Advance = Callable[..., None]
"""Takes how much is done, of how much, and optionally a text to show beside it."""


class _Stream:
    """Standard output or error, which may go away while a run goes on."""

    def __init__(self, name: str) -> None:
        self._file, self.is_unread = getattr(sys, name), False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, text: str) -> None:
        encoding = getattr(self._file, "encoding", None) or "utf-8"
        try:
            self._file.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self._file.flush()
        except OSError as error:
            self.is_unread = isinstance(error, BrokenPipeError)  # a terminal sends SIGHUP instead
            with Path(os.devnull).open("w") as nowhere:  # for all else that prints, and the exit
                os.dup2(nowhere.fileno(), self._file.fileno())


class Console:
    def __init__(self, quiet: bool = False) -> None:
        self._out = _Stream("stdout")
        # Markup stays off: names and paths are the user's text.
        options: Any = {"markup": False, "highlight": False, "emoji": False, "soft_wrap": True}
        self._is_notebook = is_notebook()
        if self._is_notebook:  # plain text, in the cell's own stream
            options |= {"force_jupyter": False, "force_terminal": False}
        self._rich, self._quiet = Terminal(file=cast(TextIO, self._out), **options), quiet
        self._log: Path | None = None
        self._unlogged: list[str] = []

    @property
    def is_unread(self) -> bool:
        """Whether the reader of a pipe has left, as `head` does."""
        return self._out.is_unread

    def log_to(self, path: Path, is_lost: Callable[[], bool]) -> None:
        """Keep every line in this file, also those said so far, while the file is ours."""
        self._log, self._is_lost = path, is_lost
        self.note()

    def say(self, text: str) -> None:
        if not self._quiet:
            self._rich.print(text)
        self.note(text)

    def warn(self, text: str) -> None:
        (errors := _Stream("stderr")).write(f"warning: {text}\n")  # a live bar replaces it
        self._out.is_unread |= errors.is_unread
        self.note(f"warning: {text}")

    @contextmanager
    def bar(self, label: str, if_slow: bool = False) -> Iterator[Advance]:
        """With `if_slow`, plain lines alone, and none in the first seconds."""
        live = (self._rich.is_terminal or self._is_notebook) and not (self._quiet or if_slow)
        in_cell = Bar(label) if live and self._is_notebook else None
        columns = TextColumn(label), BarColumn(20), TaskProgressColumn()
        detail_column = TextColumn("{task.description}", markup=False)
        progress = Progress(*columns, detail_column, console=self._rich, refresh_per_second=4)
        task, next_line = progress.add_task("", total=None), time.monotonic()
        next_line += SECONDS_BETWEEN_LINES * if_slow

        def advance(done: int, total: int, detail: str = "") -> None:
            nonlocal next_line
            if in_cell:
                in_cell.advance(min(done / total, 1), detail)
            elif live:
                progress.update(task, completed=done, total=total, description=detail)
            if time.monotonic() >= next_line or (done >= total and not if_slow):
                next_line = time.monotonic() + SECONDS_BETWEEN_LINES
                line = f"{label} {min(done / total, 1):4.0%}  {detail}".rstrip()
                self.note(line) if live else self.say(line)

        with in_cell or (progress if live else nullcontext()):
            yield advance

    def note(self, *lines: str) -> None:
        """For the log alone."""
        self._unlogged += lines
        if self._log and not self._is_lost():
            # A full disk is reported by the logs that matter more.
            with suppress(OSError), self._log.open("a", encoding="utf-8", errors="replace") as file:
                file.writelines(f"{line}\n" for line in self._unlogged)
            self._unlogged.clear()


def describe_progress(metrics: Metrics, total_steps: int) -> str:
    seconds_left = max(total_steps - metrics["step"], 0) / metrics["time/sps"]
    parts = [f"step {metrics['step']:,}", f"{metrics['time/sps']:,.0f}/s"]
    parts.append(f"{duration(seconds_left)} left")
    if "episode/return_mean" in metrics:
        parts.append(f"return {metrics['episode/return_mean']:.4g}")
    if "episode/success_rate" in metrics:
        parts.append(f"success {metrics['episode/success_rate']:.0%}")
    if "episode/rooms_total" in metrics:
        parts.append(f"rooms {metrics['episode/rooms_total']}")
    if "scout/cells" in metrics:
        parts.append(f"cells {metrics['scout/cells']:,}")
    if "scout/best_score" in metrics:
        parts.append(f"best path {metrics['scout/best_score']:.6g}")
    if "scout/mastered" in metrics:
        parts.append(f"mastered {metrics['scout/mastered']:.0%}")
    return "  ".join(parts)


def describe_scores(scores: Metrics) -> str:
    text = f"return {scores['return_mean']:.4g} +/- {scores['return_std']:.3g}"
    if scores.get("success_rate") is not None:
        text += f", success {scores['success_rate']:.0%}"
    if cut := scores.get("episodes_cut"):
        text += f" ({cut:g} of the episodes were cut short)"
    aids = [aid for aid in AIDS if scores.get(f"used_{aid}")]
    return f"{text}, {describe_aids(aids)}" if aids else text


def describe_aids(aids: Sequence[str]) -> str:
    return f"from training with {' and '.join(aids)}" if aids else ""


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))
