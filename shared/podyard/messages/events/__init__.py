"""The journal's events. Each module names the one service that may write those in it."""

import sys

from podyard.messages.events.attestation import *  # noqa: F403
from podyard.messages.events.base import *  # noqa: F403
from podyard.messages.events.base import Event, JobFaulted, YardRestored
from podyard.messages.events.billing import *  # noqa: F403
from podyard.messages.events.bookings import *  # noqa: F403
from podyard.messages.events.capacity import *  # noqa: F403
from podyard.messages.events.debits import *  # noqa: F403
from podyard.messages.events.jobs import *  # noqa: F403
from podyard.messages.events.quotas import *  # noqa: F403
from podyard.messages.events.storage import *  # noqa: F403
from podyard.messages.events.workers import *  # noqa: F403

SERVICES = ("capacity", "scheduler", "billing", "attestation", "gateway")
RESTORE = "restore"


def _leaves(kind: type[Event]) -> list[type[Event]]:
    return [leaf for child in kind.__subclasses__() for leaf in _leaves(child)] or [kind]


def _written_by(service: str) -> frozenset[type[Event]]:
    own = (k for k in EVENT_TYPES if getattr(sys.modules[k.__module__], "WRITER", None) == service)
    return frozenset({JobFaulted, *own})


EVENT_TYPES = tuple(_leaves(Event))

MAY_WRITE = {service: _written_by(service) for service in SERVICES} | {
    RESTORE: frozenset({YardRestored})
}
