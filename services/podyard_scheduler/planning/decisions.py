"""What a pass over the queue decides."""

from typing import NamedTuple

from podyard.base.units import Instant
from podyard_scheduler.intake.offers import Offer
from podyard_scheduler.placement.stock import Fit
from podyard_scheduler.planning.queue import Ticket


class Start(NamedTuple):
    ticket: Ticket
    offer: Offer
    fit: Fit
    limit_s: int
    out_of_turn: bool = False


class Promised(NamedTuple):
    """The job becomes a head, or with no `start`, goes back to its lane."""

    ticket: Ticket
    start: Instant | None


class Drop(NamedTuple):
    """Its org's balance does not cover the job any more."""

    ticket: Ticket


class Preempt(NamedTuple):
    ticket: Ticket
    victim: str
    """The job that is to give way to it."""


Decision = Start | Promised | Drop | Preempt
