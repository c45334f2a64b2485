"""Folds each org's credit."""

from collections import defaultdict

from podyard.base.units import Instant
from podyard.domain.lifecycle import JobRecord
from podyard.messages import events as ev
from podyard_scheduler.admission.credit import Credit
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
