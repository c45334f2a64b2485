"""What the scheduler's checkpoint holds. All else that it keeps in memory derives from this."""

from typing import ClassVar

from msgspec import Struct, field

from podyard.base.units import Instant
from podyard.domain.core import CoreState
from podyard.domain.lifecycle import JobRecord, Jobs
from podyard.messages import events as ev
from podyard.messages.facts import Grant, Outcome, State
from podyard.messages.quotas import Caps
from podyard_scheduler.admission.credit import Credit
from podyard_scheduler.admission.usage import Usage
from podyard_scheduler.intake.offers import Allotment


class Outages(Struct):
    """How much of a booking's time its devices have been out of service."""

    counted_to: int
    lost_device_s: int = 0
    devices: int = 0
    """Those that are out from `counted_to` on."""

    def lost_by(self, second: int) -> int:
        return self.lost_device_s + self.devices * max(second - self.counted_to, 0)


class BookingRecord(Struct):
    made: ev.BookingMade
    number: int
    grant: Grant
    made_at: Instant
    outages: Outages
    refunded_ticks: int = 0
    refund_reason: str | None = None
    """Of the refund for the time that it was not served, which it gets once."""
    stopped: ev.BookingStopped | None = None
    used: bool = False
    """A job has run in it."""
    began: bool = False

    @property
    def id(self) -> str:
        return self.made.booking

    @property
    def start(self) -> Instant:
        return self.made.start

    @property
    def end(self) -> Instant:
        return self.made.start + self.grant.limit_s


class VolumeRecord(Struct):
    made: ev.VolumeCreated
    made_at: Instant
    size: int = 0
    files: int = 0


class SecretRecord(Struct):
    made: ev.SecretSet
    made_at: Instant


class Spending(Struct):
    month: str
    ticks: int = 0


class ArrayRecord(Struct):
    """How far an array has come. Its own `JobRecord` says the rest."""

    place: int = 0
    """Among its indexes, of the next to be submitted."""
    early: set[int] = set()
    """Later ones that were submitted out of turn, to be stopped or the like."""
    submitted: int = 0
    started_at: Instant | None = None
    settled: dict[State, int] = {}
    billed_s: int = 0
    charge_ticks: int = 0
    uncertified: bool = False
    refusal: ev.ArrayCut | None = None
    """Why none of the rest could run, if one of its jobs has shown that."""


class Tally(Struct):
    """Counts over the journal's whole history, which so outlast any restart."""

    wait_counts: dict[str, list[int]] = {}
    waited_s: dict[str, float] = {}
    """From submission to the first placement, by type of device."""
    outcomes: dict[Outcome, int] = {}
    failed_attestations: int = 0


class SchedulerState(CoreState):
    jobs: Jobs = field(default_factory=Jobs)
    credit: dict[str, Credit] = {}
    usage: Usage = field(default_factory=Usage)
    preemptible_usage: Usage = field(default_factory=Usage)
    """Apart, so that using what is spare costs nobody their turn for the rest."""
    users: dict[str, set[str]] = {}
    quotas: dict[str, dict[str, Caps]] = {}
    spending: dict[str, dict[str, Spending]] = {}
    """These three are by org, and the last two then by user, with none for the org itself."""
    eased_at: dict[str, Instant] = {}
    """By `ORG/USER`: when a quota last came to leave more room."""
    arrays: dict[str, ArrayRecord] = {}
    heads: dict[str, None] = {}
    """The jobs that hold a promise, in the order in which they got it."""
    stopping: dict[str, tuple[str, str | None]] = {}
    """The jobs that an order has yet to stop, each with the reason and whose order it is."""
    bookings: dict[str, BookingRecord] = {}
    """Those that have not ended."""
    bookings_made: int = 0
    groups: dict[str, ev.GroupDeclared] = {}
    requested: dict[str, ev.InstanceRequested] = {}
    dismissed: dict[str, ev.InstanceDismissed] = {}
    """What capacity has asked for, by job, and the scheduler has yet to do."""
    short: dict[str, ev.GroupShort] = {}
    """The groups that capacity has been told are short of credit."""
    slots: dict[str, str] = {}
    """By `WORKER/INCARNATION`, the slot from which each that still matters joined."""
    stored_bytes: dict[str, dict[str, int]] = {}
    """What each org keeps, by kind."""
    freeing: dict[str, dict[str, str]] = {}
    """By org, the arrays whose jobs' files are being freed, each with the last job that is done."""
    volumes: dict[str, dict[str, VolumeRecord]] = {}
    secrets: dict[str, dict[str, SecretRecord]] = {}
    """These two are by org. A secret is then under `OWNER/NAME`, with no owner if it is shared."""
    tally: Tally = field(default_factory=Tally)

    version: ClassVar[int] = 4
    by_job: ClassVar[dict[str, type]] = {"jobs.live": JobRecord}

    def usage_of(self, job: ev.JobSubmitted) -> Usage:
        return self.preemptible_usage if job.request.preemptible else self.usage

    def array_of(self, job: JobRecord) -> JobRecord | None:
        return self.jobs.live.get(job.submitted.array) if job.submitted.array else None

    def allotment(self, job: ev.JobSubmitted) -> Allotment | None:
        """The booking or group that a job runs in, if it has one and that is still there."""
        if (name := allotment_name(job)) is None:
            return None
        if booking := self.bookings.get(name):
            return Allotment(name, booking.grant.instance_type)
        return Allotment(name, self.groups[name].machine) if name in self.groups else None


def group_name(org: str, group: str) -> str:
    return f"{org}/{group}"


def allotment_name(job: ev.JobSubmitted) -> str | None:
    request = job.request
    return request.booking if request.group is None else group_name(job.org, request.group)
