"""Orgs, users and money."""

from podyard.base.units import Instant
from podyard.messages.events.base import AttemptEvent, Event
from podyard.messages.facts import (
    Role,
)

WRITER = "billing"


class OrgAdded(Event, frozen=True):
    org: str


class UserAdded(Event, frozen=True):
    org: str
    user: str
    role: Role
    public_key: str


class UserRemoved(Event, frozen=True):
    org: str
    user: str
    renewed: bool = False
    """Only their key goes. The next event adds them again, and they keep all that is theirs."""


class CreditAdded(Event, frozen=True):
    org: str
    ticks: int
    key: str


class CreditHeld(AttemptEvent, frozen=True):
    ticks: int


class CreditRefused(AttemptEvent, frozen=True):
    needed_ticks: int


class StretchCharged(AttemptEvent, frozen=True):
    """Takes `ticks` out of an instance's hold, which leaves it paid up to `through_s`."""

    through_s: int
    ticks: int


class JobCharged(AttemptEvent, frozen=True):
    """Settles a closed attempt, even at nothing, and frees whatever was held for it."""

    ticks: int
    """What no `StretchCharged` has taken."""


class ChargeRefunded(Event, frozen=True):
    """The operator gives back what a booking, or one attempt of a job, was charged in one month."""

    org: str
    user: str
    """Who had been charged."""
    ticks: int
    charged_at: Instant
    id: str
    """The job's or the booking's."""
    attempt: int | None
    key: str
    """Of the request. A job of several attempts has several of these events, all with one key."""
    reason: str | None = None
