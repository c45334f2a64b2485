"""Bookings, drains and the map of the fleet: what is asked about them, and what is answered."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from podyard.base.units import YEAR_S
from podyard.messages.facts import Span
from podyard.messages.replies import Reply, Slice
from podyard.messages.tasks import Strict

_Text = Annotated[str, Meta(min_length=1, max_length=255)]
_Time = Annotated[
    _Text, Meta(description="Such as 22:00 or 2027-03-01 22:00; in the fleet's zone if unmarked.")
]
_Offset = Annotated[int, Meta(ge=0, le=2**62)]

BOOKING_PREFIX = "booking-"

BookingState = Literal["booked", "active", "ended", "stopped"]
UseKind = Literal["job", "instance", "booking"]
Health = Literal["up", "draining", "drained", "quarantined", "down"]


class BookingRequest(Strict, frozen=True):
    gpu: _Text | Annotated[tuple[_Text, ...], Meta(min_length=1, max_length=16)]
    start: _Time
    end: _Time | None = None
    for_s: Annotated[int, Meta(ge=1, le=YEAR_S)] | None = None
    key: _Text | None = None
    zone: _Text | None = None
    within: Literal["sub-block", "block"] | None = None
    name: _Text | None = None
    max_hourly_cents: _Offset | None = None
    """Holds the yard to a quote's `hourly_cents`, though other devices have come free since."""

    def __post_init__(self) -> None:
        if (self.end is None) == (self.for_s is None):
            raise ValueError("A booking has either `end` or `for_s`")


class ListBookings(Strict, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    before: _Offset | None = None
    """The `next` of the page before."""


class Drain(Strict, frozen=True):
    patterns: Annotated[tuple[_Text, ...], Meta(min_length=1)]
    force: bool = False
    reason: _Text | None = None
    """Users see it too."""


class MapHosts(Strict, frozen=True):
    hosts: _Text = "*"
    """A name or glob of blocks, sub-blocks or hosts."""
    idle: bool = True
    """False leaves out the hosts that are wholly in service and have nothing on them."""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 500
    offset: _Offset = 0
    """The `next` of the page before."""


class Quote(Reply, frozen=True, kw_only=True):
    """What a booking would be."""

    org: str
    user: str
    name: str | None
    gpu: str
    count: int
    share: float | None
    slice: Slice | None
    span: Span
    instance_type: str
    zone: str
    hosts: list[str]
    physical: bool = False
    """Its hosts are real, and not simulated."""
    start: datetime
    end: datetime
    timezone: str
    """The fleet's."""
    hourly_cents: int
    charge: str
    charge_ticks: int
    """Less any refund."""
    currency: str


class Booking(Quote, frozen=True, kw_only=True):
    id: str
    state: BookingState
    reason: str | None


class BookingPage(Reply, frozen=True):
    bookings: list[Booking]
    next: int | None


class HostUse(Reply, frozen=True, omit_defaults=True):
    """A job or a booking on a host. A tenant sees `id`, `org` and `user` of its own alone."""

    kind: UseKind
    id: str | None
    org: str | None
    devices: tuple[int, ...]
    share: float | None
    slice: Slice | None
    start: datetime
    end: datetime | None
    """At the latest. A group's instance has none."""
    user: str | None = None


class HostView(Reply, frozen=True):
    name: str
    zone: str
    instance_type: str
    gpu: str | None
    gpus: int
    origin: tuple[int, ...] | None
    """On a TPU host, where its first chip lies in its sub-block: a cube, or else the whole pod."""
    health: Health
    reason: str | None
    uses: list[HostUse]
    physical: bool = False
    withdrawn: tuple[int, ...] = ()
    """Those of its real cards that are not sold, by their numbers."""


class HostPage(Reply, frozen=True):
    hosts: list[HostView]
    total: int
    next: int | None
