"""Devices that are set aside for one org."""

from podyard.base.units import Instant
from podyard.messages.events.base import BookingEvent, Event
from podyard.messages.facts import (
    Grant,
)
from podyard.messages.scheduling import BookingRequest

WRITER = "scheduler"


class BookingMade(BookingEvent, frozen=True):
    """Also its payment: the grant's price for the grant's limit."""

    user: str
    request: BookingRequest
    start: Instant
    grant: Grant


class BookingMoved(BookingEvent, frozen=True):
    """Its hosts went out of service before it began, and it has others at the same price."""

    grant: Grant


class BookingBegan(BookingEvent, frozen=True):
    """The yard was running in its window. One whose window passes without this is refunded."""


class BookingStopped(BookingEvent, frozen=True):
    """It takes no more jobs. It keeps its devices until those that it has are gone."""

    reason: str
    refund_ticks: int = 0
    """Only release 0.1.0 refunded a booking here. Later ones write `BookingRefunded`."""
    by: str | None = None
    """The user who stopped it, or `operator`."""


class BookingOutage(BookingEvent, frozen=True):
    """From the second `since` on, so many of its devices are out of service. 0 ends the outage."""

    since: int
    devices: int


class BookingRefunded(BookingEvent, frozen=True):
    """It is over, and gets back the price of its outages and of the time after `until`."""

    user: str
    """Who had been charged."""
    ticks: int
    charged_at: Instant
    until: int
    refunded_s: int
    """Of the time that it was billed for."""
    reason: str


class BookingEnded(BookingEvent, frozen=True):
    """Its devices are free."""


class GroupShort(Event, frozen=True):
    """The credit that a group's waiting instances lack, in a sentence. None once they lack none."""

    org: str
    group: str
    reason: str | None
