"""A journal entry: the events that one writer commits at once."""

from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from types import GenericAlias
from typing import TYPE_CHECKING, cast

import msgspec
import structlog

from podyard.errors import Code, PodyardError
from podyard.messages import events as ev
from podyard.messages.events import EVENT_TYPES, Event
from podyard.roster import LOCAL
from podyard.units import Instant

FORMAT = 1

_WORKERS = "journal.worker."
_CAPACITYS_WORD = (ev.WorkerEnrolled, ev.WorkerRemoved, ev.WorkerLost)

log = structlog.get_logger()

if TYPE_CHECKING:
    AnyEvent = Event
else:
    AnyEvent = reduce(or_, EVENT_TYPES)


class Header(msgspec.Struct, frozen=True):
    v: int
    id: str
    """Random, so that no two entries are alike, in this journal or any other."""
    writer: str
    at: Instant
    seen: int
    """The last entry that the writer had applied. A reload applies events in the same order."""


class Entry(Header, frozen=True):
    events: list[AnyEvent]


class EncodedEntry(Header, frozen=True):
    events: list[msgspec.Raw]


Kinds = frozenset[type[Event]]


@cache
def _decoder(ignored: Kinds) -> Callable[[bytes], Entry]:
    """An ignored event is read as a struct with its tag and no fields, and then dropped."""
    if not ignored:
        return msgspec.json.Decoder(Entry).decode
    kept = frozenset(EVENT_TYPES) - ignored
    blanks = [msgspec.defstruct(kind.__name__, [], tag=True) for kind in ignored]
    events = GenericAlias(list, reduce(or_, [*kept, *blanks]))
    skimmed = msgspec.defstruct("Entry", [("events", events)], bases=(Entry,), frozen=True)
    skim = msgspec.json.Decoder(skimmed).decode

    def decode(data: bytes) -> Entry:
        entry = cast(Entry, skim(data))
        entry.events[:] = [event for event in entry.events if type(event) in kept]
        return entry

    return decode


def decode_entry(seq: int, data: bytes, subject: str = "", ignored: Kinds = frozenset()) -> Entry:
    """An entry that cannot be read halts its reader: skipping it would change history."""
    try:
        entry = _decoder(ignored)(data)
        if entry.v == FORMAT:
            remote = subject.startswith(_WORKERS) and not subject.startswith(_WORKERS + LOCAL)
            return _confined(seq, entry, subject.removeprefix(_WORKERS)) if remote else entry
        problem = f"it is in format {entry.v}"
    except msgspec.DecodeError as error:
        problem = str(error)
    raise PodyardError(
        Code.INTERNAL,
        f"This version of Podyard cannot read journal entry {seq} ({problem}). "
        "If a newer version wrote it, upgrade.",
    )


def _confined(seq: int, entry: Entry, worker: str) -> Entry:
    """A worker's credentials fix its subject, but not what it writes there. Every reader drops
    whatever is not that worker's to say, such as a top-up or another worker's report."""
    kept = [
        event
        for event in entry.events
        if isinstance(event, ev.AttemptStarted)
        or (getattr(event, "worker", None) == worker and not isinstance(event, _CAPACITYS_WORD))
    ]
    if len(kept) < len(entry.events):
        log.error("dropped events that a worker may not write", worker=worker, entry=seq)
    return msgspec.structs.replace(entry, writer=f"worker.{worker}", events=kept)
