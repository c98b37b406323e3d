"""Metrics, episodes and visits as JSON Lines, and metrics again for TensorBoard."""

import json
import math
import os
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BufferedRandom
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from outrider.envs.episodes import MAP_SIDE, Episode
from outrider.runs.directory import RunDirectory
from outrider.types import Metrics, State

MASK = 0xA282EAD8  # of a TFRecord's checksums
JSON = json.JSONEncoder(allow_nan=False)  # `json.dumps` would make one for each row


class Logs:
    """A run's logs, truncated to `step` so that a resumed run neither repeats nor skips a row."""

    def __init__(self, directory: RunDirectory, step: int, warn: Callable[[str], None]) -> None:
        was_missing = not directory.episodes.exists()
        open_rows = partial(_open_rows, step=step, warn=warn)
        self._metrics, self._episodes = open_rows(directory.metrics), open_rows(directory.episodes)
        self._events = _open_events(directory.events, step)
        self._files = [self._episodes, self._events, self._metrics]
        self._visits: BufferedRandom | None = None  # only a task on a map has this log
        self._open_visits = partial(open_rows, directory.visits)
        if directory.visits.exists():
            self._visits_file()
        for path in _incomplete(directory, step, was_missing) if step else ():
            warn(
                f"{path} lacks rows from before step {step:,}: it was deleted or shortened."
                " Training is not affected, but curves will have a gap unless you restore it."
            )

    def write(self, metrics: Metrics, episodes: Sequence[Episode]) -> None:
        self._episodes.write(b"".join(_line(episode.row()) for episode in episodes))
        if cells := Counter(cell for episode in episodes for cell in episode.cells):
            counts = [[*divmod(cell, MAP_SIDE), cells[cell]] for cell in sorted(cells)]
            row = {"step": metrics["step"], "episodes": len(episodes), "cells": counts}
            self._visits_file().write(_line(row))
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        self._metrics.write(_line(finite))
        event = Event(wall_time=time.time(), step=int(finite.pop("step")))
        for key, value in finite.items():
            event.summary.value.add(tag=key, simple_value=value)
        _write_event(self._events, event)
        for file in self._files:
            file.flush()

    def sync(self) -> None:
        """Flush to disk. Call it before a checkpoint, which must never be ahead of the logs."""
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in self._files:
            file.raw.close()  # all is flushed, unless the disk is full and it cannot be

    def _visits_file(self) -> BufferedRandom:
        if self._visits is None:
            self._visits = self._open_visits()
            self._files.append(self._visits)
        return self._visits


def read_rows(path: Path) -> list[State]:
    """Return the complete rows of a log, which may be missing or still being written."""
    return [*_rows(path.read_bytes().splitlines() if path.exists() else ())]


def _rows(lines: Iterable[bytes]) -> Iterator[State]:
    """Yield the lines that are valid JSON, which a half-written row is not."""
    for line in lines:
        with suppress(ValueError):
            if isinstance(row := json.loads(line), dict) and type(row.get("step")) in (int, float):
                yield row


def _line(row: State) -> bytes:
    return JSON.encode(row).encode() + b"\n"


def _write_event(file: BinaryIO, event: Event) -> None:
    """Write one TFRecord. TensorBoard's writer computes checksums in Python, which is too slow."""
    data = event.SerializeToString()
    for part in (struct.pack("<Q", len(data)), data):
        checksum = crc32c(part)
        file.write(part + struct.pack("<I", ((checksum >> 15 | checksum << 17) + MASK) % 2**32))


def _incomplete(directory: RunDirectory, step: int, lacked_episodes: bool) -> Iterator[Path]:
    """Yield the logs that lack rows. The episode counts in the metrics show a gap in either."""
    last: State = {}
    finished = 0
    with directory.metrics.open("rb") as file:
        for last in _rows(file):
            finished += last.get("episode/finished", 0)
    total = last.get("episode/total", 0)
    if last.get("step") != step or finished < total:
        yield directory.metrics
    with directory.episodes.open("rb") as file:
        if lacked_episodes or sum(1 for _ in file) < total:
            yield directory.episodes


def _open_rows(path: Path, step: int, warn: Callable[[str], None]) -> BufferedRandom:
    file = _open_truncated(path, _json_records, step)
    file.seek(max(file.tell() - 1, 0))
    if file.read() not in (b"", b"\n"):
        warn(f"{path} had lost its last newline, which is put back.")
        file.write(b"\n")
        file.flush()
    return file


def _open_events(first: Path, step: int) -> BufferedRandom:
    """Start a new event file, since a live TensorBoard may have read past the truncation."""
    first.parent.mkdir(exist_ok=True)
    earlier = [*first.parent.glob(first.name), *first.parent.glob(f"{first.name}.{'[0-9]' * 6}")]
    for path in earlier:
        _open_truncated(path, _event_records, step).close()
    number = max((int(path.suffix[1:]) for path in earlier if path != first), default=0) + 1
    file = (first.with_name(f"{first.name}.{number:06}") if earlier else first).open("a+b")
    _write_event(file, Event(wall_time=time.time(), file_version="brain.Event:2"))
    # A restart makes TensorBoard forget the truncated steps. It ignores the first that it reads.
    restart = Event(wall_time=time.time(), step=step + 1, session_log={"status": SessionLog.START})
    for _ in range(2):
        _write_event(file, restart)
    return file


def _open_truncated(
    path: Path, records: Callable[[BinaryIO], Iterator[int]], step: int
) -> BufferedRandom:
    file, end = path.open("a+b"), 0
    file.seek(0)
    for record_step in records(file):
        if record_step > step:
            break
        end = file.tell()
    file.truncate(end)
    file.seek(end)
    return file


def _json_records(file: BinaryIO) -> Iterator[int]:
    """Yield the step of each complete row. A row that cannot be read is left where it is."""
    return (row["step"] for row in _rows(file))


def _event_records(file: BinaryIO) -> Iterator[int]:
    """Yield the step of each TFRecord: a length, its checksum, an event, and its checksum."""
    size = os.fstat(file.fileno()).st_size
    while len(header := file.read(12)) == 12:
        (length,) = struct.unpack("<Q", header[:8])
        if file.tell() + length + 4 > size:
            return
        try:
            yield Event.FromString(file.read(length + 4)[:-4]).step
        except DecodeError:
            return
