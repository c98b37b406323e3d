"""What the user sees: a live bar on a terminal, plain lines elsewhere, and console.log."""

import html
import importlib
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

from outrider.envs.episodes import mean_cost
from outrider.settings.running import AIDS
from outrider.system.signals import is_notebook
from outrider.types import Metrics

SECONDS_BETWEEN_LINES, SECONDS_BETWEEN_DRAWINGS = 5.0, 0.25
PROGRESS_FORMS = {
    "episode/return_mean": "return {:.4g}",
    "episode/success_rate": "success {:.0%}",
    "eval/rating": "rating {:.0f}",
    "episode/rooms_total": "rooms {}",
    "scout/cells": "cells {:,}",
    "scout/best_score": "best trajectory {:.6g}",
    "scout/mastered": "mastered {:.0%}",
}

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
        """Write every line to this file, also the earlier ones, unless the run's folder is lost."""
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
        """Show progress, and log a line of it now and then.

        With `if_slow` there are only those lines, and none in the first seconds.
        """
        is_live = (self._rich.is_terminal or self._is_notebook) and not (self._quiet or if_slow)
        live_bar = _notebook_bar(label) if self._is_notebook else _terminal_bar(label, self._rich)
        next_line = time.monotonic() + (SECONDS_BETWEEN_LINES if if_slow else 0)

        def advance(done: int, total: int, detail: str = "") -> None:
            nonlocal next_line
            share = min(done / total, 1)
            if draw:
                draw(share, detail)
            if time.monotonic() >= next_line or (done >= total and not if_slow):
                next_line = time.monotonic() + SECONDS_BETWEEN_LINES
                (self.note if draw else self.say)(f"{label} {share:4.0%}  {detail}".rstrip())

        with live_bar if is_live else nullcontext() as draw:
            yield advance

    def note(self, *lines: str) -> None:
        """Write lines to the log without printing them."""
        self._unlogged += lines
        if self._log and not self._is_lost():
            # A full disk is reported by the logs that matter more.
            with suppress(OSError), self._log.open("a", encoding="utf-8", errors="replace") as file:
                file.writelines(f"{line}\n" for line in self._unlogged)
            self._unlogged.clear()


@contextmanager
def _terminal_bar(label: str, terminal: Terminal) -> Iterator[Callable[[float, str], None]]:
    detail = TextColumn("{task.description}", markup=False)
    columns = TextColumn(label), BarColumn(20), TaskProgressColumn(), detail
    with Progress(*columns, console=terminal, refresh_per_second=4) as progress:
        task = progress.add_task("", total=1)
        yield lambda share, text: progress.update(task, completed=share, description=text)


@contextmanager
def _notebook_bar(label: str) -> Iterator[Callable[[float, str], None]]:
    """Redraw one output of a cell. Unlike rich's bar, it needs no widgets."""
    latest, due = {"text/plain": ""}, 0.0
    output = importlib.import_module("IPython.display").display(latest, raw=True, display_id=True)

    def draw(share: float, detail: str) -> None:
        nonlocal due
        text, bar = f"{share:4.0%}  {detail}", f'<progress value="{share:.4f}"></progress>'
        latest["text/plain"] = f"{label} {text}"
        latest["text/html"] = f"<samp>{label} {bar} {html.escape(text)}</samp>"
        if time.monotonic() >= due:
            due = time.monotonic() + SECONDS_BETWEEN_DRAWINGS
            output.update(latest, raw=True)

    try:
        yield draw
    finally:
        output.update(latest, raw=True)


def describe_progress(metrics: Metrics, total_steps: int) -> str:
    seconds_left = max(total_steps - metrics["step"], 0) / metrics["time/sps"]
    parts = [f"step {metrics['step']:,}", f"{metrics['time/sps']:,.0f}/s"]
    parts.append(f"{duration(seconds_left)} left")
    parts += [form.format(metrics[key]) for key, form in PROGRESS_FORMS.items() if key in metrics]
    return "  ".join(parts + ["exploring"] * bool(metrics.get("bonus/weight")))


def describe_scores(scores: Metrics) -> str:
    text = f"return {scores['return_mean']:.4g} +/- {scores['return_std']:.3g}"
    if scores.get("success_rate") is not None:
        text += f", success {scores['success_rate']:.0%}"
    if "win_rate" in scores:
        text += f", won {scores['win_rate']:.0%}, lost {scores['loss_rate']:.0%}"
    if "rating" in scores:
        text += f" against random play, rating {scores['rating']:.0f}"
    if (cost := mean_cost(scores)) is not None:
        text += f", cost {cost:.4g}"
    if truncated := scores.get("episodes_cut"):
        text += f" ({truncated:g} of the episodes were truncated)"
    aids = [aid for aid in AIDS if scores.get(f"used_{aid}")]
    return f"{text}, {describe_aids(aids)}" if aids else text


def describe_aids(aids: Sequence[str]) -> str:
    return f"from training with {' and '.join(aids)}" if aids else ""


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))
