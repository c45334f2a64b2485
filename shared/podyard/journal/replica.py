"""A core and its place in the journal: the loop's rules, without its I/O.

A writer applies its own events before it commits them, so it sees them earlier than the journal
has them. Each entry records how far its writer had read, and whoever follows that writer (its
standby, or itself after a restart) holds others' entries back until that tells where they belong.
"""

from collections import deque
from typing import Any, Generic, TypeVar

import msgspec
import structlog

from podyard.base.clock import SMALL_STEP_S
from podyard.base.units import Instant
from podyard.domain.core import Core
from podyard.domain.faults import is_outage
from podyard.journal.entries import Entry
from podyard.messages.events import Event, JobEvent, JobFaulted

C = TypeVar("C", bound=Core[Any])

_MAX_UNMARKED = 500
"""A leader writes at least once in this many entries, which bounds what its followers hold back."""

log = structlog.get_logger()


class Position(msgspec.Struct):
    applied: int = 0
    """Every other writer's entry up to here is in the state."""
    own: int = 0
    """So is every entry of our own up to here. It is the fence for the next one."""
    head: int = 0
    head_id: str = ""
    """The latest entry read or written, which ties a checkpoint to its journal."""
    stamp: Instant = 0.0


class Replica(Generic[C]):
    def __init__(self, core: C, writer: str, position: Position) -> None:
        self.core = core
        self.writer = writer
        self.position = position
        self.cursor = position.applied
        """The last entry received."""
        self.touched: dict[str, None] = {}
        """The jobs that events have been about since the last checkpoint, in order."""
        self._held_back: deque[tuple[int, Entry]] = deque()
        self._unreported: dict[str, JobFaulted] = {}
        self._faulted: set[str] = set()
        """The jobs that this writer has given up, by the journal's word."""

    def follow(self, seq: int, entry: Entry) -> None:
        """Take the next entry while another process leads, or led."""
        self._receive(seq, entry)
        if entry.writer != self.writer:
            self._held_back.append((seq, entry))
            if self.core.only_reads:
                self._release(seq)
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

    def skip(self, seq: int) -> None:
        """Take the next entry while leading, if it is one that this process has committed."""
        self.cursor = self.position.applied = seq

    def stamp(self, clock: Instant) -> Instant:
        """The time of the next entry. It stands still while a small step back is made up for. After
        a large one it follows the clock, or one wrong reading would hold for good."""
        last = self.position.stamp
        return last if clock < last <= clock + SMALL_STEP_S else clock

    def apply_own(self, event: Event, at: Instant) -> None:
        """Fold an event that is yet to be committed. One that ends a faulted job may not fail."""
        if isinstance(event, JobEvent):
            if event.job in self._faulted:
                self._apply_committed(event, at)
                return
            self.touched[event.job] = None
        self.core.apply(event, at)

    def blame(self, job: str, org: str, error: Exception) -> None:
        """The core has failed on this job. The next entry says so, and the scheduler ends it."""
        log.error("failed on a job, which is ended", job=job, org=org, exc_info=error)
        self._unreported[job] = JobFaulted(job, org, self.writer)

    def take_faults(self) -> list[JobFaulted]:
        faults, self._unreported = self._unreported, {}
        self._faulted.update(faults)
        return list(faults.values())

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
        for event in entry.events:
            if type(event) is JobFaulted and event.service == self.writer:
                self._unreported.pop(event.job, None)
                self._faulted.add(event.job)
            self._apply_committed(event, entry.at)

    def _apply_committed(self, event: Event, at: Instant) -> None:
        if isinstance(event, JobEvent):
            self.touched[event.job] = None
        try:
            self.core.apply(event, at)
        except Exception as error:
            if is_outage(error) or not isinstance(event, JobEvent):
                raise
            if event.job in self._faulted:
                log.error("failed on an ended job again", job=event.job, exc_info=error)
            else:
                self.blame(event.job, event.org, error)
