"""A job's log is its stdout and stderr, byte for byte, in the order in which they came.

Beside it lie its turns: the offsets at which it changes from one to the other, stdout first.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Protocol

from podyard.messages.replies import Page
from podyard.messages.requests import PAGE_BYTES

STDOUT, STDERR = 1, 2

TURN_BYTES = 8


class Log(Protocol):
    """Something that a log is written into."""

    written_bytes: int
    last_stream: int
    line_is_open: bool

    def write(self, stream: int, data: bytes) -> None: ...


class JobLog:
    """A short log, in memory."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.turns: list[int] = []
        self.written_bytes, self.last_stream, self.line_is_open = 0, STDOUT, False

    def write(self, stream: int, data: bytes) -> None:
        if not data:
            return
        if stream != self.last_stream:
            self.turns.append(len(self.data))
        self.data += data
        self.written_bytes, self.last_stream = len(self.data), stream
        self.line_is_open = not data.endswith(b"\n")

    def page(self, attempt: int, offset: int) -> Page:
        data = bytes(self.data[offset : offset + PAGE_BYTES])
        spans = stderr_spans(self.turns, offset, len(data))
        return Page(data, attempt, end=False, stderr=spans, size=len(self.data))


def notice_of_a_gap(dropped_bytes: int) -> bytes:
    return f"\npodyard: the log is full, so {dropped_bytes:,} bytes are left out here\n".encode()


def page_across_a_gap(attempt: int, offset: int, resumes_at: int) -> Page:
    notice = notice_of_a_gap(resumes_at - offset)
    return Page(notice, attempt, end=False, stderr=[(0, len(notice))], next=resumes_at)


def pack_turns(turns: Sequence[int]) -> bytes:
    """Little-endian, as is every machine that numba runs on."""
    return array("Q", turns).tobytes()


def unpack_turns(data: bytes) -> Sequence[int]:
    """A view, as a log may have millions."""
    return memoryview(data)[: len(data) - len(data) % TURN_BYTES].cast("Q")


def stderr_spans(turns: Sequence[int], offset: int, size: int) -> list[tuple[int, int]]:
    """Those within a page, counted from its start."""
    first, last = bisect_right(turns, offset), bisect_right(turns, offset + size - 1)
    edges = [0, *(turn - offset for turn in turns[first:last]), size]
    spans = list(pairwise(edges))
    return spans[1 - first % 2 :: 2] if size else []


def split(page: Page) -> Iterator[tuple[int, bytes]]:
    """A page's bytes in order, each piece with its stream."""
    at = 0
    for start, end in page.stderr:
        if at < start:
            yield STDOUT, page.data[at:start]
        yield STDERR, page.data[start:end]
        at = end
    if at < len(page.data):
        yield STDOUT, page.data[at:]
