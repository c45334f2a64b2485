"""A log on disk, in segments. When it is full, the oldest segment but the first is deleted.

`log.N` holds the bytes from offset N on, and `turns.N` the offsets at which those change stream,
stdout first. A keeper writes them, and its worker reads them.
"""

import os
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from podyard.domain import job_logs
from podyard.domain.job_logs import STDERR, STDOUT, TURN_BYTES
from podyard.messages.facts import Gap
from podyard.messages.replies import Page
from podyard.messages.requests import PAGE_BYTES

_TAIL_SEGMENTS = 8
_NOTICE_BYTES = 256
_DISK_WAS_FULL = b"\npodyard: the disk was full, so some of the log is missing here\n"


class Segment(NamedTuple):
    folder: Path
    start: int

    @property
    def data(self) -> Path:
        return self.folder / f"log.{self.start}"

    @property
    def turns(self) -> Path:
        return self.folder / f"turns.{self.start}"

    def read_turns(self) -> Sequence[int]:
        try:
            return job_logs.unpack_turns(self.turns.read_bytes())
        except FileNotFoundError:
            return ()


def segments_in(folder: Path) -> list[Segment]:
    starts = (int(name[4:]) for name in os.listdir(folder) if name.startswith("log."))  # noqa: PTH208
    return [Segment(folder, start) for start in sorted(starts)]


class LogWriter:
    """No failure to write reaches the job."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.written_bytes, self.last_stream, self.line_is_open = 0, STDOUT, False
        self._folder, self._most_bytes = folder, most_bytes
        self._segments: list[Segment] = []
        self._files: dict[Path, int] = {}
        self._room_bytes, self._has_failed = 0, False

    def go_on(self) -> None:
        """From where an earlier writer stopped."""
        self._segments = segments_in(self._folder)
        for last in self._segments[-1:]:
            size, turns = last.data.stat().st_size, last.read_turns()
            self.written_bytes = last.start + size
            self.last_stream = STDERR if len(turns) % 2 else STDOUT
            self._room_bytes = self._segment_bytes(last) - size - TURN_BYTES * len(turns)
            with last.data.open("rb") as file:
                self.line_is_open = os.pread(file.fileno(), 1, max(size - 1, 0)) not in b"\n"

    def write(self, stream: int, data: bytes) -> None:
        try:
            if self._has_failed:
                self._write(STDERR, _DISK_WAS_FULL)
                self._has_failed = False
            self._write(stream, data)
        except OSError:
            self._has_failed = True

    def say(self, line: str) -> None:
        """A remark of the yard's own."""
        remark = f"podyard: {line}\n".encode(errors="backslashreplace")
        self.write(STDERR, b"\n" * self.line_is_open + remark)

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _write(self, stream: int, data: bytes) -> None:
        while data:
            if self._room_bytes <= TURN_BYTES:
                self._begin_a_segment()
            segment = self._segments[-1]
            if stream != self.last_stream:
                self._append(segment.turns, job_logs.pack_turns([self.written_bytes]))
                self.last_stream = stream
                self._room_bytes -= TURN_BYTES
            taken = self._append(segment.data, data[: self._room_bytes])
            self.line_is_open = data[taken - 1 : taken] != b"\n"
            self.written_bytes += taken
            self._room_bytes -= taken
            data = data[taken:]

    def _begin_a_segment(self) -> None:
        self.close()
        self._append((new := Segment(self._folder, self.written_bytes)).data, b"")
        self._segments.append(new)
        self._room_bytes, self.last_stream = self._segment_bytes(new), STDOUT
        if len(self._segments) > 1 + _TAIL_SEGMENTS:
            dropped = self._segments.pop(1)
            dropped.data.unlink()
            dropped.turns.unlink(missing_ok=True)

    def _segment_bytes(self, segment: Segment) -> int:
        half = self._most_bytes // 2
        return half // _TAIL_SEGMENTS if segment.start else half - _NOTICE_BYTES

    def _append(self, path: Path, data: bytes) -> int:
        if path not in self._files:
            self._files[path] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        return os.write(self._files[path], data) if data else 0


def read_page(folder: Path, attempt: int, offset: int) -> Page:
    """The offset counts all that was written."""
    with suppress(FileNotFoundError):  # It has just been dropped, and the reader asks again.
        segments = segments_in(folder)
        if not (at := bisect_right(segments, offset, key=lambda segment: segment.start)):
            return Page(b"", attempt, end=False)
        size = segments[-1].start + segments[-1].data.stat().st_size
        with (segment := segments[at - 1]).data.open("rb") as file:
            data = os.pread(file.fileno(), PAGE_BYTES, offset - segment.start)
        if not data and at < len(segments):
            return job_logs.page_across_a_gap(attempt, offset, segments[at].start)
        spans = job_logs.stderr_spans(segment.read_turns(), offset, len(data)) if data else []
        return Page(data, attempt, end=False, stderr=spans, size=size)
    return Page(b"", attempt, end=False)


class WholeLog(NamedTuple):
    """As it is stored."""

    pieces: list[Path | bytes]
    turns: bytes
    gap: Gap | None


def read_whole(folder: Path) -> WholeLog:
    pieces: list[Path | bytes] = []
    turns, gap, size, written_bytes = array("Q"), None, 0, 0

    def add(piece: Path | bytes, length: int, its_turns: Sequence[int], start: int) -> None:
        nonlocal size
        for turn in (start,) * (len(turns) % 2) + tuple(its_turns):  # Each begins on stdout.
            at = turn - start + size
            turns.pop() if turns and turns[-1] == at else turns.append(at)
        pieces.append(piece)
        size += length

    for segment in segments_in(folder):
        if dropped_bytes := segment.start - written_bytes:
            notice = job_logs.notice_of_a_gap(dropped_bytes)
            gap = Gap(size, dropped_bytes, len(notice))
            add(notice, len(notice), [0], 0)
        length = segment.data.stat().st_size
        add(segment.data, length, segment.read_turns(), segment.start)
        written_bytes = segment.start + length
    return WholeLog(pieces, job_logs.pack_turns(turns), gap)
