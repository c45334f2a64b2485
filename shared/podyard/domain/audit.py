"""Checks a whole journal against the yard's promises.

It shares no logic with the cores that wrote the journal, so a mistake in one of them shows here.
"""

from collections import Counter
from dataclasses import dataclass, field

from podyard.domain.audit_of_turns import TurnsAudit
from podyard.hardware.catalogue import WHOLE
from podyard.messages import events as ev
from podyard.messages.facts import FREE, LIVE, Grant

_WOULD_COUNT = (
    ev.CreditHeld,
    ev.StretchClosed,
    ev.StretchCharged,
    ev.AttemptClosed,
    ev.JobCharged,
    ev.JobCertified,
)
"""Of a settled attempt, any other late word is harmless."""


@dataclass(slots=True)
class _Attempt:
    grant: Grant
    group: str | None = None
    """Its hosts belong to that group already, so only jobs of the group could clash with it."""
    held_ticks: int = 0
    held: bool = False
    admitted: bool = False
    closed: ev.AttemptClosed | None = None
    charged: bool = False
    certified: bool = False
    stood_s: float = 0.0
    closed_s: int = 0
    charged_s: int = 0
    """How far an instance has run by its worker's word, owes by the scheduler's, and has paid."""


@dataclass(slots=True)
class _Booking:
    made: ev.BookingMade
    grant: Grant
    outages: list[ev.BookingOutage] = field(default_factory=list)
    stopped: bool = False

    def served_s(self, until: int) -> float:
        """In whole seconds, with an outage of some of its devices counted in proportion."""
        ends = [*(outage.since for outage in self.outages[1:]), until]
        lost = sum(o.devices * (end - o.since) for o, end in zip(self.outages, ends, strict=False))
        return until - self.made.start - lost // len(_devices(self.grant))


class Audit:
    """Give it every event, in the journal's order."""

    def __init__(self) -> None:
        self.jobs = 0
        self.problems: list[str] = []
        self._seq = 0
        self._open_attempt: dict[str, int] = {}
        """For each job that has not ended: its open attempt, or 0 while it is queued."""
        self._attempts: dict[tuple[str, int], _Attempt] = {}
        """Those that are not yet settled."""
        self._sold_milli: Counter[tuple[str | None, str, int]] = Counter()
        """By group, if any, then by host and device."""
        self._enclosed: dict[str, ev.JobSubmitted] = {}
        """The jobs of bookings and groups, and groups' instances, until they end."""
        self._instances: dict[str, tuple[str, str]] = {}
        """The org and the group of each host that an instance holds."""
        self._bookings: dict[str, _Booking] = {}
        self._balance: Counter[str] = Counter()
        self._held: Counter[str] = Counter()
        self._paid: Counter[tuple[str, str, int | None]] = Counter()
        """Less refunds, by org, job or booking, and attempt."""
        self._refund_keys: dict[str, str] = {}
        self._used_once: set[tuple[str, ...]] = set()
        self._log_size = 0
        self._turns = TurnsAudit(self._require)

    def unsettled(self) -> set[tuple[str, int]]:
        """Attempts that are closed, and still await a charge or a certificate."""
        return {key for key, attempt in self._attempts.items() if attempt.closed}

    def balance_ticks(self, org: str) -> int:
        return self._balance[org]

    def apply(self, seq: int, event: ev.Event) -> None:
        self._seq = seq
        self._turns.apply(event)
        match event:
            case ev.JobSubmitted():
                self.jobs += 1
                self._open_attempt[event.job] = 0
                if event.request.booking or event.request.group or event.instance:
                    self._enclosed[event.job] = event
                if event.request.key:
                    self._once(event, "job key", event.org, event.request.key)
            case ev.JobWithdrawn():
                self._enclosed.pop(event.job, None)
                queued = self._open_attempt.pop(event.job, None) == 0
                self._require(queued, event, "was withdrawn while not in the queue")
            case ev.CreditAdded():
                self._once(event, "top-up key", event.org, event.key)
                self._balance[event.org] += event.ticks
            case ev.CreditDebited():
                self._once(event, "debit key", event.org, event.key)
                self._balance[event.org] -= event.ticks
                free = event.ticks > 0 and self._held[event.org] <= self._balance[event.org]
                self._require(free, event, "was debited more than it had free")
            case ev.ChargeRefunded():
                self._refund_by_operator(event)
            case ev.BookingEvent():
                self._about_booking(event)
            case ev.JobPlaced():
                self._placed(event)
            case ev.AttemptEvent():
                self._about_attempt(event)

    def _placed(self, event: ev.JobPlaced) -> None:
        self._require(self._open_attempt.get(event.job) == 0, event, "was placed while not queued")
        self._open_attempt[event.job] = event.attempt
        job = self._enclosed.get(event.job)
        group = job.request.group if job else None
        self._attempts[event.job, event.attempt] = _Attempt(event.grant, group)
        if job:
            self._enclose(event, job)
        for instance in event.grant.instances:
            for device in instance.devices:
                self._sold_milli[group, instance.host, device] += instance.milli
                alone = self._sold_milli[group, instance.host, device] <= WHOLE
                self._require(
                    alone, event, f"got device {device} of {instance.host}, which had an owner"
                )

    def _enclose(self, event: ev.JobPlaced, job: ev.JobSubmitted) -> None:
        if job.instance:
            self._instances[event.grant.hosts[0]] = job.org, job.instance.group
            return
        if job.request.booking:
            booked = self._bookings.get(job.request.booking)
            inside = booked and _devices(event.grant) <= _devices(booked.grant)
        else:
            owners = {self._instances.get(host) for host in event.grant.hosts}
            inside = owners == {(job.org, job.request.group)}
        self._require(inside, event, "was placed outside its booking or group")
        self._require(not event.grant.hold_ticks, event, "would pay for what is paid for already")

    def _about_booking(self, event: ev.BookingEvent) -> None:
        if isinstance(event, ev.BookingMade):
            self._bookings[event.booking] = _Booking(event, event.grant)
            if event.request.key:
                self._once(event, "booking key", event.org, event.request.key)
            self._balance[event.org] -= event.grant.hold_ticks
            self._paid[event.org, event.booking, None] = event.grant.hold_ticks
            covered = self._held[event.org] <= self._balance[event.org]
            self._require(covered, event, "booked more than it could pay for")
        if (booking := self._bookings.get(event.booking)) is None:
            self._require(False, event, "was not booked")
            return
        match event:
            case ev.BookingMoved():
                booking.grant = event.grant
            case ev.BookingOutage():
                earliest = booking.outages[-1].since if booking.outages else booking.made.start
                possible = event.since >= earliest and event.devices <= len(_devices(booking.grant))
                self._require(possible, event, "had an outage beyond its booking")
                booking.outages.append(event)
            case ev.BookingStopped():
                self._once(event, "booking's stop", event.booking)
                booking.stopped = True
                self._give_back(event, (event.org, event.booking, None), event.refund_ticks)
            case ev.BookingRefunded():
                self._refund_unserved(event, booking)
            case ev.BookingEnded():
                del self._bookings[event.booking]

    def _refund_unserved(self, event: ev.BookingRefunded, booking: _Booking) -> None:
        self._once(event, "booking's refund", event.booking)
        grant, served_s = booking.grant, booking.served_s(event.until)
        whole = event.until == booking.made.start + grant.limit_s
        self._require(whole or booking.stopped, event, "was refunded time that it still has")
        due = grant.hold_ticks - (grant.price.ticks_for(served_s) if served_s else 0)
        self._require(event.ticks == due, event, f"was refunded {event.ticks} ticks, not {due}")
        self._give_back(event, (event.org, event.booking, None), event.ticks)

    def _refund_by_operator(self, event: ev.ChargeRefunded) -> None:
        first_key = self._refund_keys.setdefault(event.id, event.key)
        self._require(first_key == event.key, event, f"had {event.id} refunded twice")
        booking = self._bookings.get(event.id)
        is_open = event.id in self._open_attempt or (booking and not booking.stopped)
        self._require(not is_open, event, f"had {event.id} refunded before its end")
        self._give_back(event, (event.org, event.id, event.attempt), event.ticks)

    def _give_back(self, event: ev.Event, charge: tuple[str, str, int | None], ticks: int) -> None:
        self._require(0 <= ticks <= self._paid[charge], event, "was refunded more than it paid")
        self._paid[charge] -= ticks
        self._balance[charge[0]] += ticks

    def _about_attempt(self, event: ev.AttemptEvent) -> None:
        key = event.job, event.attempt
        if (attempt := self._attempts.get(key)) is None:
            late = isinstance(event, _WOULD_COUNT)
            self._require(not late, event, "is settled or was never placed")
            return
        match event:
            case ev.ChallengeIssued():
                self._once(event, "nonce", event.nonce)
            case ev.CreditHeld():
                self._hold(event, attempt)
            case ev.LimitExtended():
                self._extend(event, attempt)
            case ev.AttemptAdmitted():
                attempt.admitted = True
            case ev.AttemptStarted():
                self._require(attempt.held, event, "started with no credit held")
                self._require(attempt.admitted, event, "started without being admitted")
            case ev.AttemptClosed():
                self._close(event, attempt)
            case ev.JobCharged():
                self._charge(event, attempt)
            case ev.JobCertified():
                self._require(
                    attempt.closed and attempt.closed.ran, event, "did not run to a close"
                )
                self._require(not attempt.certified, event, "was certified twice")
                self._require(event.index == self._log_size, event, "is out of place in the log")
                attempt.certified, self._log_size = True, self._log_size + 1
            case ev.InstanceStood() if event.worker == attempt.grant.lead:
                attempt.stood_s = max(attempt.stood_s, event.run_s)
            case ev.StretchClosed():
                self._close_stretch(event, attempt)
            case ev.StretchCharged():
                self._charge_stretch(event, attempt)
        if attempt.closed and attempt.charged and (attempt.certified or not attempt.closed.ran):
            del self._attempts[key]

    def _hold(self, event: ev.CreditHeld, attempt: _Attempt) -> None:
        self._require(not (attempt.held or attempt.charged), event, "had its credit held twice")
        self._require(event.ticks == attempt.grant.hold_ticks, event, "has a hold unlike its limit")
        attempt.held, attempt.held_ticks = True, event.ticks
        self._held[event.org] += event.ticks
        covered = self._held[event.org] <= self._balance[event.org]
        self._require(covered, event, "holds more than its org has")

    def _extend(self, event: ev.LimitExtended, attempt: _Attempt) -> None:
        self._require(attempt.held and not attempt.closed, event, "was extended while not running")
        attempt.held_ticks += event.ticks
        price = attempt.grant.price
        paid_ticks = attempt.charged_s * price.cents_per_hour
        exact = paid_ticks + attempt.held_ticks == price.ticks_for(event.limit_s)
        self._require(exact, event, "has a hold unlike its limit")
        self._held[event.org] += event.ticks
        covered = self._held[event.org] <= self._balance[event.org]
        self._require(covered, event, "holds more than its org has")

    def _close_stretch(self, event: ev.StretchClosed, attempt: _Attempt) -> None:
        job = self._enclosed.get(event.job)
        running = job and job.request.task.endless and not attempt.closed
        self._require(running, event, "had a stretch closed, and is no running instance")
        self._require(event.through_s > attempt.closed_s, event, "had a stretch closed twice")
        self._require(event.through_s <= attempt.stood_s, event, "owes for more than it stood")
        attempt.closed_s = event.through_s

    def _charge_stretch(self, event: ev.StretchCharged, attempt: _Attempt) -> None:
        new = not attempt.charged and event.through_s > attempt.charged_s
        if not self._require(new, event, "was charged twice"):
            return
        closed = event.through_s <= attempt.closed_s
        self._require(closed, event, "was charged for a stretch that is not closed")
        self._pay(event, attempt, event.through_s)
        attempt.charged_s = event.through_s

    def _close(self, event: ev.AttemptClosed, attempt: _Attempt) -> None:
        if not self._require(attempt.closed is None, event, "was closed twice"):
            return
        if event.outcome in FREE or not event.ran:
            right = event.billed_s == attempt.closed_s
        else:
            right = event.billed_s >= max(attempt.closed_s, 1)
        self._require(right, event, f"is billed {event.billed_s} s")
        attempt.closed = event
        self._open_attempt[event.job] = 0
        if (job := self._enclosed.get(event.job)) and job.instance:
            self._instances.pop(attempt.grant.hosts[0], None)
        if event.state not in LIVE:
            self._enclosed.pop(event.job, None)
            del self._open_attempt[event.job]
        for instance in attempt.grant.instances:
            for device in instance.devices:
                self._sold_milli[attempt.group, instance.host, device] -= instance.milli

    def _charge(self, event: ev.JobCharged, attempt: _Attempt) -> None:
        if not self._require(not attempt.charged, event, "was charged twice"):
            return
        self._require(attempt.closed, event, "was charged before it was closed")
        self._pay(event, attempt, attempt.closed.billed_s if attempt.closed else attempt.charged_s)
        attempt.charged = True
        self._held[event.org] -= attempt.held_ticks

    def _pay(
        self, event: ev.JobCharged | ev.StretchCharged, attempt: _Attempt, through_s: int
    ) -> None:
        due = (through_s - attempt.charged_s) * attempt.grant.price.cents_per_hour
        self._require(event.ticks == due, event, f"was charged {event.ticks} ticks, not {due}")
        self._require(event.ticks <= attempt.held_ticks, event, "was charged more than its hold")
        attempt.held_ticks -= event.ticks
        self._held[event.org] -= event.ticks
        self._balance[event.org] -= event.ticks
        self._paid[event.org, event.job, event.attempt] += event.ticks

    def _once(self, event: ev.Event, *value: str) -> None:
        self._require(value not in self._used_once, event, f"uses a {value[0]} a second time")
        self._used_once.add(value)

    def _require(self, holds: object, event: ev.Event, otherwise: str) -> bool:
        if not holds:
            about = getattr(event, "job", None) or getattr(event, "org", "")
            self.problems.append(f"entry {self._seq}, {type(event).__name__}: {about} {otherwise}")
        return bool(holds)


def _devices(grant: Grant) -> set[tuple[str, int]]:
    return {(each.host, device) for each in grant.instances for device in each.devices}
