"""One host over time: what runs on it and until when, what is booked, and so what is free.

A set of devices, like a set of hosts, is an integer with a bit for each.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from podyard.units import Instant

PRESENT: Instant = -math.inf
"""As the start of a window: right now, when even a job that has overrun its limit is there."""
NEVER: Instant = math.inf

_ONES = re.compile("11*")


def bits(mask: int) -> list[int]:
    if mask & (mask - 1) == 0:
        return [mask.bit_length() - 1] if mask else []
    members: list[int] = []
    for run in _ONES.finditer(f"{mask:b}"[::-1]):
        members += range(*run.span())
    return members


def mask_of(numbers: Sequence[int]) -> int:
    if len(numbers) == 1:
        return 1 << numbers[0]
    digits = bytearray(b"0") * (max(numbers, default=0) + 1)
    for number in numbers:
        digits[~number] = ord("1")
    return int(digits, 2)


def lowest(mask: int, count: int) -> int:
    """The first `count` members, or all if there are fewer."""
    taken = 0
    while mask and count:
        first = mask & -mask
        run = mask & ~(mask + first) & ((first << count) - 1)
        taken, mask, count = taken | run, mask ^ run, count - run.bit_count()
    return taken


class Need(NamedTuple):
    """What a job takes of one host."""

    devices: int
    """How many."""
    share: int
    """Thousandths of its one device, or zero for whole devices."""
    cpu_milli: int
    memory_mib: int
    aligned: bool = False
    """Its devices must be a run that starts at a multiple of their count, as a TPU's box is."""


class Seat(NamedTuple):
    """A need that has been met."""

    devices: int
    """Which."""
    share: int
    cpu_milli: int
    memory_mib: int


class Claim(NamedTuple):
    start: Instant
    end: Instant
    seat: Seat


@dataclass(slots=True)
class Room:
    """What is free on a host."""

    size: int
    """Of each device, in thousandths."""
    whole: int
    """The devices of which nothing is taken."""
    split: dict[int, int]
    """What is left of each device that is partly taken, by its bit."""
    cpu_milli: int
    memory_mib: int

    def copy(self) -> "Room":
        return Room(self.size, self.whole, self.split.copy(), self.cpu_milli, self.memory_mib)

    def left(self, device: int) -> int:
        return self.size if self.whole & device else self.split.get(device, 0)

    def take(self, seat: Seat) -> None:
        if seat.share:
            self.split[seat.devices] = self.left(seat.devices) - seat.share
        self.whole &= ~seat.devices
        self.cpu_milli -= seat.cpu_milli
        self.memory_mib -= seat.memory_mib

    def give(self, seat: Seat) -> None:
        left = self.split.pop(seat.devices) + seat.share if seat.share else self.size
        if left == self.size:
            self.whole |= seat.devices
        else:
            self.split[seat.devices] = left
        self.cpu_milli += seat.cpu_milli
        self.memory_mib += seat.memory_mib

    def narrow(self, other: "Room") -> None:
        """Keep only what is free in both."""
        split = self.split.keys() | other.split.keys()
        self.split = {device: min(self.left(device), other.left(device)) for device in split}
        self.whole &= other.whole
        self.cpu_milli = min(self.cpu_milli, other.cpu_milli)
        self.memory_mib = min(self.memory_mib, other.memory_mib)

    def holds(self, need: Need) -> bool:
        if self.cpu_milli < need.cpu_milli or self.memory_mib < need.memory_mib:
            return False
        if need.share:
            return bool(self.whole) or any(left >= need.share for left in self.split.values())
        if need.aligned:
            return bool(_runs(self.whole, need.devices))
        return self.whole.bit_count() >= need.devices

    def seats(self, need: Need, spare: int = 0) -> Iterator[Seat]:
        """The ways to meet a need that differ, leaving the devices in `spare` for last."""
        if not self.holds(need):
            return
        if need.aligned:
            choices = _runs(self.whole, need.devices)
        else:
            devices = lowest(self.whole & ~spare, need.devices)
            devices |= lowest(self.whole & spare, need.devices - devices.bit_count())
            choices = [devices] if devices or not need.devices else []
        if need.share:
            choices += [device for device, left in self.split.items() if left >= need.share]
        for devices in choices:
            yield Seat(devices, need.share, need.cpu_milli, need.memory_mib)


def _runs(free: int, length: int) -> list[int]:
    """The aligned runs of free devices, first those in the fuller group of four."""
    run = (1 << length) - 1
    starts = [at for at in range(0, free.bit_length(), length) if free >> at & run == run]
    starts.sort(key=lambda at: (free >> at // 4 * 4 & 0b1111).bit_count())
    return [run << at for at in starts]


@dataclass(eq=False, slots=True)
class Host:
    index: int
    """In its partition."""
    room: Room
    """At present, bookings aside."""
    occupants: dict[str, tuple[Instant, Seat]] = field(default_factory=dict)
    """By job, each with when its limit ends."""
    bookings: dict[str, Claim] = field(default_factory=dict)

    def copy(self) -> "Host":
        return Host(self.index, self.room.copy(), self.occupants.copy(), self.bookings.copy())

    def is_booked(self, start: Instant, end: Instant) -> bool:
        return any(claim.start < end and start < claim.end for claim in self.bookings.values())

    def room_during(self, start: Instant, end: Instant) -> Room:
        room = self._room_at(start)
        for claim in self.bookings.values():
            if start < claim.start < end:
                room.narrow(self._room_at(claim.start))
        return room

    def ready_at(self, need: Need) -> Instant | None:
        """When enough of its jobs will have reached their limits, bookings aside."""
        if self.room.holds(need):
            return PRESENT
        room = self.room.copy()
        for end, seat in sorted(self.occupants.values(), key=itemgetter(0)):
            room.give(seat)
            if room.holds(need):
                return end if end < NEVER else None
        return None

    def vacant_at(self) -> Instant | None:
        """When its last job ends: None if it has none, or one that never does."""
        last = max((end for end, _ in self.occupants.values()), default=NEVER)
        return last if last < NEVER else None

    def has_cleared(self, booking: str) -> bool:
        """Whether all that came before a booking has left its devices."""
        mine, room = self.bookings[booking], self.room.copy()
        for other in self.bookings.values():
            if other.start < mine.start:
                room.take(other.seat)
        if mine.seat.share:
            return room.left(mine.seat.devices) >= mine.seat.share
        return room.whole & mine.seat.devices == mine.seat.devices

    def _room_at(self, moment: Instant) -> Room:
        room = self.room.copy()
        if moment > PRESENT:
            for end, seat in self.occupants.values():
                if end <= moment:
                    room.give(seat)
            for claim in self.bookings.values():
                if claim.start <= moment < claim.end:
                    room.take(claim.seat)
        return room
