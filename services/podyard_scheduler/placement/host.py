"""One host over time: what runs on it and until when, what is booked, and so what is free."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from podyard.base.units import Instant
from podyard.domain.abilities import Abilities
from podyard_scheduler.placement.calendar import Calendar
from podyard_scheduler.placement.room import Need, Room, Seat

PRESENT: Instant = -math.inf
"""As the start of a window: right now, when even a job that has overrun its limit is there."""
NEVER: Instant = math.inf
BARRED = ""
"""Stands among a host's occupants for its barred devices, so that they are never free."""
WHEN_ASKED: Instant = 0.0
"""As the end of a preemptible job. It is long past, so no promise or booking waits for one."""


class Preemptible(NamedTuple):
    placed_at: Instant
    out_of_turn: bool
    leaving: bool
    """It has been told to end."""
    hosts: int


@dataclass(eq=False, slots=True)
class Host:
    index: int
    """In its partition."""
    room: Room
    """At present, bookings aside."""
    occupants: dict[str, tuple[Instant, Seat]] = field(default_factory=dict)
    """By job, each with when its limit ends."""
    bookings: Calendar = field(default_factory=Calendar)
    abilities: Abilities | None = None
    """Its worker's, if they are known."""
    barred: int = 0
    """The devices that are out of service."""
    preemptible: dict[str, Preemptible] = field(default_factory=dict)
    """Those of its occupants that are."""
    cleared_for: dict[str, Seat] = field(default_factory=dict)
    """The jobs that wait for some of those to leave. Each is among its `bookings` meanwhile."""

    def copy(self) -> "Host":
        return Host(
            self.index,
            self.room.copy(),
            self.occupants.copy(),
            self.bookings.copy(),
            self.abilities,
            self.barred,
        )

    def take(self, seat: Seat) -> None:
        """A plan that is built anew seats its running jobs after it has barred their devices."""
        if seat.devices & self.barred and BARRED in self.occupants:
            self.room.give(self.occupants.pop(BARRED)[1])
        self.room.take(seat)
        if self.barred:
            self.seat_the_barred()

    def give(self, seat: Seat) -> None:
        self.room.give(seat)
        if self.barred:
            self.seat_the_barred()

    def seat_the_barred(self) -> None:
        """A job that is on such a device keeps it until it has left."""
        if BARRED in self.occupants:
            self.room.give(self.occupants.pop(BARRED)[1])
        if idle := self.barred & self.room.whole:
            self.occupants[BARRED] = NEVER, (seat := Seat(idle, 0, 0, 0))
            self.room.take(seat)

    def room_during(self, start: Instant, end: Instant) -> Room:
        """Jobs only leave, so the window is cut where they do, and each part bears its peak.

        A window from the present has the preemptible jobs all through, as nobody has asked them.
        """
        room = self.room_at(start)
        if not self.bookings:
            return room
        after = max(start, WHEN_ASKED)
        leavings = sorted({leaves for leaves, _ in self.occupants.values() if after < leaves < end})
        room.bear(self.bookings.peak(start, leavings[0] if leavings else end))
        for since, until in pairwise([*leavings, end]):
            if starts := self.bookings.starts_between(math.nextafter(since, PRESENT), until):
                later = self.room_at(since)
                for job in self.preemptible if start == PRESENT else ():
                    later.take(self.occupants[job][1])
                later.bear(self.bookings.peak(starts[0], until))
                room.narrow(later)
        return room

    def last_clash(self, need: Need, start: Instant, end: Instant) -> Instant | None:
        """The latest start of a booking from which the rest of the window lacks room for a need.

        A window of this length that has room can only begin after it.
        """
        starts = self.bookings.starts_between(start, end)
        clashes = bisect_left(starts, True, key=lambda at: self.room_during(at, end).holds(need))
        return starts[clashes - 1] if clashes else None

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

    def can_stay(self, job: str, until: Instant) -> bool:
        """Whether a job could keep its seat past its limit, for all that is booked."""
        ends, seat = self.occupants[job]
        if not self.bookings.overlaps(ends, until):
            return True
        return self.room_during(ends, until).has(seat)

    def in_the_way_of(self, booking: str) -> list[str]:
        """The preemptible jobs on a booking's devices, and as many more as its cores and memory
        call for. Of those, the newest go."""
        claim = self.bookings[booking]
        load = self.bookings.peak(claim.start, math.nextafter(claim.start, NEVER))
        room, victims = self.room_at(claim.start), []
        room.bear(load)
        jobs = self.preemptible
        for job in sorted(jobs, key=lambda job: (jobs[job].leaving, jobs[job].placed_at)):
            if room.has(seat := self.occupants[job][1]):
                room.take(seat)
            else:
                victims.append(job)
        return victims

    def has_cleared(self, booking: str) -> bool:
        """Whether all that came before a booking has left its devices."""
        if self.preemptible and self.in_the_way_of(booking):
            return False
        mine, room = self.bookings[booking], self.room.copy()
        for name, other in self.bookings.items():
            if other.start < mine.start and name not in self.cleared_for:
                room.take(other.seat)
        if mine.seat.share:
            return room.left(mine.seat.devices) >= mine.seat.share
        return (room.whole | self.barred) & mine.seat.devices == mine.seat.devices

    def room_at(self, moment: Instant) -> Room:
        """Bookings aside."""
        room = self.room.copy()
        if moment > PRESENT:
            for end, seat in self.occupants.values():
                if end <= moment:
                    room.give(seat)
        return room
