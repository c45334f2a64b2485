"""What exists: the fleet, enrolled workers, and instance groups."""

from typing import Any

from podyard.config.fleet import Fleet
from podyard.messages.events.base import Event, JobEvent
from podyard.messages.facts import (
    Enrolment,
)

WRITER = "capacity"


class FleetDeclared(Event, frozen=True):
    fleet: Fleet

    def summary(self) -> dict[str, Any]:
        return {"blocks": len(self.fleet.blocks)}


class WorkerEnrolled(Event, frozen=True):
    worker: str
    enrolment: Enrolment


class WorkerRemoved(Event, frozen=True):
    worker: str


class HostsDrained(Event, frozen=True):
    """They take nothing more. With `force`, what runs on them is sent back to the queue."""

    hosts: tuple[str, ...]
    force: bool = False
    reason: str = ""
    """Without one, a host that was drained already keeps the one that it had."""


class HostsResumed(Event, frozen=True):
    hosts: tuple[str, ...]


class ResourceSaved(Event, frozen=True):
    """A network, template, group or the like, whole, as Compute Engine's API spells it."""

    org: str
    path: str
    document: dict[str, Any]


class ResourceDeleted(Event, frozen=True):
    org: str
    path: str


class OperationDone(Event, frozen=True):
    """The receipt for a change of resources. A request with the same key gets it again."""

    org: str
    key: str
    fingerprint: str
    document: dict[str, Any]


class GroupDeclared(Event, frozen=True):
    """What the scheduler needs to know of an instance group, when it is made or changed."""

    org: str
    group: str
    machine: str
    size: int


class MembersChanged(Event, frozen=True):
    """The instances that a group is to gain and to lose, by name."""

    org: str
    group: str
    user: str
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class GroupPinned(Event, frozen=True):
    """All of the group's instances go in this sub-block, block or zone. None gives it up."""

    org: str
    group: str
    place: str | None


class GroupRemoved(Event, frozen=True):
    org: str
    group: str


class InstanceRequested(JobEvent, frozen=True):
    """Asks the scheduler for a job, with this id, that holds one whole host for a group."""

    user: str
    group: str
    name: str
    hosts: tuple[str, ...]
    """Blocks or sub-blocks, of one machine type and open to the org."""


class InstanceDismissed(JobEvent, frozen=True):
    """Asks the scheduler to stop that job."""

    reason: str
