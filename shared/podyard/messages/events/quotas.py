"""Caps on orgs and users."""

from podyard.messages.events.base import Event
from podyard.messages.quotas import Caps

WRITER = "scheduler"


class QuotaSet(Event, frozen=True):
    org: str
    holder: str
    """A user, `default`, or nothing for the org itself."""
    caps: Caps
    """All of them, as they now are."""
    user: str
    """Who set them."""
