"""Credit that the operator takes back.

The scheduler decides this, and not billing: it places jobs and makes bookings before billing hears
of them, so it alone knows how much is free.
"""

from podyard.messages.events.base import Event

WRITER = "scheduler"


class CreditDebited(Event, frozen=True):
    """Undoes a top-up, so it is not spending."""

    org: str
    ticks: int
    key: str
    reason: str
