"""Jobs that wait for preemptible ones to leave, and the seats that are kept for them meanwhile.

A seat is kept as a booking's is, so that nothing else takes it, and many jobs can be cleared for at
once. None of this is in the journal. A scheduler that restarts finds the victims leaving, and so
finds the same room at no further cost.
"""

from collections.abc import Iterator
from typing import NamedTuple

from podyard.base.units import Instant
from podyard_scheduler.intake.offers import Offer
from podyard_scheduler.placement.calendar import Claim
from podyard_scheduler.placement.stock import Stock
from podyard_scheduler.placement.victims import Clearance
from podyard_scheduler.planning.decisions import Preempt
from podyard_scheduler.planning.queue import Ticket


class Clearing(NamedTuple):
    ticket: Ticket
    offer: Offer
    limit_s: int
    stock: Stock
    clearance: Clearance
    start: Instant
    ready_by: Instant
    """When the last of its victims' graces ends."""
    end: Instant

    def keep_its_seats(self) -> None:
        for host, seat in self.clearance.seats:
            host.cleared_for[self.ticket.id] = seat
            self.stock.book(host, self.ticket.id, Claim(self.start, self.end, seat))

    def give_up_its_seats(self) -> None:
        for host, _ in self.clearance.seats:
            host.cleared_for.pop(self.ticket.id, None)
            self.stock.unbook(host, self.ticket.id)

    def preemptions(self) -> Iterator[Preempt]:
        """Of the victims that are yet to be told."""
        for job, host in self.clearance.victims.items():
            if job in host.preemptible and not host.preemptible[job].leaving:
                yield Preempt(self.ticket, job)

    def put_off(self, ready_by: Instant) -> "Clearing":
        return self._replace(ready_by=ready_by, end=self.end + ready_by - self.ready_by)

    @property
    def is_clear(self) -> bool:
        """Whether its victims have left, and all that was to end before it."""
        for host, seat in self.clearance.seats:
            room = host.room.copy()
            for booked in host.bookings.values():
                if booked.end <= self.start:
                    room.take(booked.seat)
            if not room.has(seat):
                return False
        return True

    @property
    def is_in_service(self) -> bool:
        return all(
            self.stock.hosts.get(host.index) is host and not host.barred & seat.devices
            for host, seat in self.clearance.seats
        )
