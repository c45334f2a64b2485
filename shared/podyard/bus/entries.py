"""A journal entry: the events that one writer commits at once."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

import msgspec

from podyard.errors import Code, PodyardError
from podyard.messages.events import EVENT_TYPES, Event
from podyard.units import Instant

FORMAT = 1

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


_decode = msgspec.json.Decoder(Entry).decode


def decode_entry(seq: int, data: bytes) -> Entry:
    """An entry that cannot be read halts its reader: skipping it would change history."""
    try:
        entry = _decode(data)
        if entry.v == FORMAT:
            return entry
        problem = f"it is in format {entry.v}"
    except msgspec.DecodeError as error:
        problem = str(error)
    raise PodyardError(
        Code.INTERNAL,
        f"This version of Podyard cannot read journal entry {seq} ({problem}). "
        "If a newer version wrote it, upgrade.",
    )
