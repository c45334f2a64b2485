"""A core and its place in the journal: the loop's rules, without its I/O.

A writer applies its own events before it commits them, so it sees them earlier than the journal
has them. Each entry records how far its writer had read, and whoever follows that writer (its
standby, or itself after a restart) holds others' entries back until that tells where they belong.
"""

from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from podyard.bus.core import Core, Handler
from podyard.bus.entries import FORMAT, EncodedEntry, Entry
from podyard.messages.api import Caller
from podyard.messages.events import Event
from podyard.units import MIB, Instant

C = TypeVar("C", bound=Core[Any])

ENTRY_BUDGET = MIB
"""An entry takes no more events past this. The bus allows eight times as much, for the last one."""

_MAX_UNMARKED = 500
"""A leader writes at least once in this many entries, which bounds what its followers hold back."""

_encode = msgspec.json.Encoder().encode


class Position(msgspec.Struct):
    applied: int = 0
    """Every other writer's entry up to here is in the state."""
    own: int = 0
    """So is every entry of our own up to here. It is the fence for the next one."""
    head: int = 0
    head_id: str = ""
    """The latest entry read or written, which ties a snapshot to its journal."""
    stamp: Instant = 0.0


class Replica(Generic[C]):
    def __init__(self, core: C, writer: str, position: Position) -> None:
        self.core = core
        self.writer = writer
        self.position = position
        self.cursor = position.applied
        """The last entry received."""
        self._held_back: deque[tuple[int, Entry]] = deque()

    def follow(self, seq: int, entry: Entry) -> None:
        """Take the next entry while another process leads, or led."""
        self._receive(seq, entry)
        if entry.writer != self.writer:
            self._held_back.append((seq, entry))
        elif seq > self.position.own:
            self._release(entry.seen)
            self._apply(entry)
            self.position.own, self.position.stamp = seq, entry.at

    def take_over(self) -> None:
        """Apply what was held back, once an entry of ours has fenced the last leader out."""
        self._release(self.cursor)

    def absorb(self, seq: int, entry: Entry) -> bool:
        """Take the next entry while leading. False means that another process has taken over."""
        if entry.writer != self.writer:
            self._apply(entry)
        elif seq > self.position.own:
            return False
        self._receive(seq, entry)
        self.position.applied = seq
        return True

    def draft(self, clock: Instant) -> "Draft":
        """Begin an entry. Its time never runs backwards, even if the clock does."""
        return Draft(self, max(clock, self.position.stamp))

    def committed(self, seq: int, entry_id: str, at: Instant) -> None:
        self.position.own, self.position.stamp = seq, at
        self.position.head, self.position.head_id = seq, entry_id

    @property
    def owes_a_mark(self) -> bool:
        return self.cursor - self.position.own >= _MAX_UNMARKED

    def _receive(self, seq: int, entry: Entry) -> None:
        self.cursor = seq
        if seq > self.position.head:
            self.position.head, self.position.head_id = seq, entry.id

    def _release(self, through: int) -> None:
        while self._held_back and self._held_back[0][0] <= through:
            self._apply(self._held_back.popleft()[1])
        self.position.applied = max(self.position.applied, through)

    def _apply(self, entry: Entry) -> None:
        apply, at = self.core.apply, entry.at
        for event in entry.events:
            apply(event, at)


class Draft:
    """An entry in the making. Its events are in the state already, so it is committed or the
    state is thrown away."""

    def __init__(self, replica: Replica[Any], now: Instant) -> None:
        self.now = now
        self.events: list[Event] = []
        self.size = 0
        self._replica = replica
        self._encoded: list[msgspec.Raw] = []

    @property
    def full(self) -> bool:
        return self.size >= ENTRY_BUDGET

    @property
    def half_full(self) -> bool:
        """Requests stop here, so that a flood of them cannot starve decisions."""
        return self.size >= ENTRY_BUDGET // 2

    def add(self, event: Event) -> None:
        encoded = _encode(event)
        self.events.append(event)
        self._encoded.append(msgspec.Raw(encoded))
        self.size += len(encoded)
        self._replica.core.apply(event, self.now)

    def answer(self, handler: Handler, caller: Caller, request: object) -> object:
        """Run a handler to its reply. Its events are all or none, whatever the budget."""
        result = handler(caller, request, self.now)
        if not isinstance(result, Generator):
            return result
        try:
            while True:
                self.add(next(result))
        except StopIteration as finished:
            return finished.value

    def decide(self) -> None:
        decisions: Iterator[Event] = self._replica.core.decide(self.now)
        for event in decisions:
            self.add(event)
            if self.full:
                return

    def seal(self, entry_id: str) -> bytes:
        writer, seen = self._replica.writer, self._replica.position.applied
        return _encode(EncodedEntry(FORMAT, entry_id, writer, self.now, seen, self._encoded))
