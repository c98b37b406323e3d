"""Metrics and episodes as JSON Lines, and metrics again for TensorBoard."""

import json
import math
import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from io import BufferedRandom
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from outrider.core.episodes import Episode
from outrider.core.types import Metrics, State
from outrider.runs.directory import RunDirectory


class Logs:
    """Opens each log cut back to `step`, so that a resumed run neither repeats nor skips a row."""

    def __init__(self, directory: RunDirectory, step: int) -> None:
        directory.events.parent.mkdir(exist_ok=True)
        self._metrics = _open_cut(directory.metrics, _json_records, step)
        self._episodes = _open_cut(directory.episodes, _json_records, step)
        self._events = _open_cut(directory.events, _event_records, step)
        self._files = (self._episodes, self._events, self._metrics)
        if not self._events.tell():
            self._write_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write(self, metrics: Metrics, episodes: Sequence[Episode]) -> None:
        self._episodes.write(b"".join(_line(episode.row()) for episode in episodes))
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

    def _write_event(self, event: Event) -> None:
        RecordWriter(self._events).write(event.SerializeToString())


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
