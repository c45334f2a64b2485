"""What decides whether a job may run yet: its org's credit, and its org's recent use."""

from collections import defaultdict

from podyard.base.units import Instant
from podyard.domain.lifecycle import JobRecord
from podyard.messages import events as ev
from podyard_scheduler.admission.credit import Credit
from podyard_scheduler.admission.usage import counts_as_use
from podyard_scheduler.stage import Stage, on, on_job
from podyard_scheduler.state import SchedulerState

MOVES_CREDIT = (
    ev.CreditAdded,
    ev.CreditDebited,
    ev.ChargeRefunded,
    ev.BookingMade,
    ev.BookingStopped,
    ev.BookingRefunded,
    ev.StretchCharged,
    ev.JobCharged,
)
"""The events that change a balance, and so what may run."""


class Admission(Stage):
    def __init__(self, state: SchedulerState) -> None:
        self._credit = state.credit = defaultdict(Credit, state.credit)
        self._usage = state.usage

    @on(ev.OrgAdded)
    def _open_account(self, event: ev.OrgAdded, at: Instant) -> None:
        self._credit.setdefault(event.org, Credit())

    @on(ev.CreditAdded, ev.ChargeRefunded, ev.BookingRefunded)
    def _gain(
        self, event: ev.CreditAdded | ev.ChargeRefunded | ev.BookingRefunded, at: Instant
    ) -> None:
        self._credit[event.org].change(balance_ticks=event.ticks)

    @on(ev.CreditDebited)
    def _debit(self, event: ev.CreditDebited, at: Instant) -> None:
        self._credit[event.org].change(balance_ticks=-event.ticks)

    @on(ev.BookingMade)
    def _pay_for_booking(self, event: ev.BookingMade, at: Instant) -> None:
        self._credit[event.org].change(balance_ticks=-event.grant.hold_ticks)

    @on(ev.BookingStopped)
    def _refund(self, event: ev.BookingStopped, at: Instant) -> None:
        self._credit[event.org].change(balance_ticks=event.refund_ticks)

    @on_job(ev.JobPlaced)
    def _begin(self, job: JobRecord, event: ev.JobPlaced, at: Instant) -> None:
        self._credit[job.org].held_ticks += event.grant.hold_ticks
        if counts_as_use(job.submitted):
            waited_s = at - job.submitted_at if event.attempt == 1 else 0
            self._usage.begin(job.org, event.grant.ask, waited_s, at)

    @on_job(ev.AttemptClosed)
    def _end(self, job: JobRecord, event: ev.AttemptClosed, at: Instant) -> None:
        if counts_as_use(job.submitted):
            self._usage.end(job.org, job.attempts[-1].grant.ask, at)

    @on_job(ev.JobPromised)
    def _note_promise(self, job: JobRecord, event: ev.JobPromised, at: Instant) -> None:
        if event.start is not None:
            self._usage.promise(job.org, job.submitted.asks[0].gpu, at)

    @on_job(ev.LimitExtended)
    def _hold_more(self, job: JobRecord, event: ev.LimitExtended, at: Instant) -> None:
        self._credit[job.org].held_ticks += event.ticks

    @on_job(ev.StretchCharged)
    def _draw(self, job: JobRecord, event: ev.StretchCharged, at: Instant) -> None:
        self._credit[job.org].change(balance_ticks=-event.ticks, held_ticks=-event.ticks)

    @on_job(ev.JobCharged)
    def _settle(self, job: JobRecord, event: ev.JobCharged, at: Instant) -> None:
        attempt, credit = job.attempts[event.attempt - 1], self._credit[job.org]
        held_ticks = attempt.grant.hold_ticks - attempt.drawn_ticks
        credit.change(balance_ticks=-event.ticks, held_ticks=-held_ticks)
        credit.refused = attempt.refused

    @on_job(ev.CreditRefused)
    def _note_refusal(self, job: JobRecord, *_: object) -> None:
        self._credit[job.org].refused = True
