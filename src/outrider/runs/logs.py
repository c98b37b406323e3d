"""Metrics, episodes and visits as JSON Lines, and metrics again for TensorBoard."""

import json
import math
import os
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BufferedRandom
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from outrider.envs.episodes import MAP_SIDE, Episode
from outrider.runs.directory import RunDirectory
from outrider.types import Metrics, State


class Logs:
    """Opens each log cut back to `step`, so that a resumed run neither repeats nor skips a row."""

    def __init__(self, directory: RunDirectory, step: int, warn: Callable[[str], None]) -> None:
        directory.events.parent.mkdir(exist_ok=True)
        self._metrics = _open_cut(directory.metrics, _json_records, step)
        self._episodes = _open_cut(directory.episodes, _json_records, step)
        self._events = _open_cut(directory.events, _event_records, step)
        self._files = [self._episodes, self._events, self._metrics]
        self._visits: BufferedRandom | None = None  # only a task on a map has this log
        self._open_visits = partial(_open_cut, directory.visits, _json_records, step)
        if directory.visits.exists():
            self._visits_file()
        if not self._events.tell():
            self._write_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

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
        self._write_event(event)
        for file in self._files:
            file.flush()

    def sync(self) -> None:
        """Called before a checkpoint, which must never be ahead of the logs on disk."""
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

    def _write_event(self, event: Event) -> None:
        RecordWriter(self._events).write(event.SerializeToString())


def read_rows(path: Path) -> list[State]:
    """The whole rows of a log, which may be missing or still being written."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict) and "step" in row]


def _line(row: State) -> bytes:
    return json.dumps(row, allow_nan=False).encode() + b"\n"


def _open_cut(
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
    """The step of each whole row. A row that cannot be read is left where it is."""
    while (line := file.readline()).endswith(b"\n"):
        try:
            yield int(json.loads(line)["step"])
        except (ValueError, LookupError, TypeError):
            continue


def _event_records(file: BinaryIO) -> Iterator[int]:
    """A record is a length, its checksum, an event, and the event's checksum."""
    size = os.fstat(file.fileno()).st_size
    while len(header := file.read(12)) == 12:
        (length,) = struct.unpack("<Q", header[:8])
        if file.tell() + length + 4 > size:
            return
        try:
            yield Event.FromString(file.read(length + 4)[:-4]).step
        except DecodeError:
            return
