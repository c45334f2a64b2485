"""Bookings: devices set aside for a window, on the same timeline as the jobs and their promises."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from podyard.base.errors import Code, PodyardError
from podyard.base.units import Instant
from podyard.domain.core import Answer, Handler
from podyard.domain.lifecycle import JobRecord
from podyard.domain.roster import ABOUT_THE_ROSTER
from podyard.hardware.names import NONE
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE, Grant, State
from podyard.messages.requests import JobId
from podyard.messages.scheduling import (
    BOOKING_PREFIX,
    Booking,
    BookingPage,
    BookingRequest,
    ListBookings,
    Quote,
)
from podyard_scheduler.admission import quota_words
from podyard_scheduler.admission.quota_terms import Want
from podyard_scheduler.attempts.stopping import stop
from podyard_scheduler.bookings.outages import (
    Gap,
    Skipped,
    devices_out,
    moments,
    note_outages,
    refund,
)
from podyard_scheduler.bookings.search import (
    Search,
    affordable,
    demand_of,
    no_dearer_than,
    window_of,
)
from podyard_scheduler.bookings.views import booking_view, less_refund, quote_view
from podyard_scheduler.budget import Stopwatch
from podyard_scheduler.intake import checks
from podyard_scheduler.intake.ids import Ids
from podyard_scheduler.placement.host import NEVER, PRESENT
from podyard_scheduler.planning.stage import MOVES_A_JOB, Planning
from podyard_scheduler.stage import Stage, on, on_job
from podyard_scheduler.state import BookingRecord, Outages, SchedulerState
from podyard_scheduler.views import pages
from podyard_scheduler.views.history import EndedBookings, fingerprint

MAX_BOOKINGS = 1000
MAX_BOOKED_HOSTS = 50_000
"""For each org: its bookings that have not ended, and the hosts that they name between them."""


class Bookings(Stage):
    def __init__(
        self,
        state: SchedulerState,
        history: sqlite3.Connection,
        planning: Planning,
        ids: Ids,
        stopwatch: Stopwatch,
        skipped: Skipped,
    ) -> None:
        self._skipped = skipped
        self._state, self._live, self._ended = state, state.bookings, EndedBookings(history)
        self._planning, self._ids, self._search = planning, ids, Search(planning, stopwatch)
        self._news: dict[str, object] = {}
        self._jobs: dict[str, dict[str, JobRecord]] = {booking: {} for booking in self._live}
        """Each booking's jobs that have not ended."""
        self._due: Instant = PRESENT
        """When they must next be looked at."""
        self._hosts_changed = True
        """Hosts have gone out of service, or come free, since the last look."""
        for job in state.jobs.live.values():
            self._follow_job(job)

    # Folding

    @property
    def due(self) -> Instant:
        return self._due

    @on(*ABOUT_THE_ROSTER)
    def rewind(self, *_: object) -> None:
        self._due, self._hosts_changed = PRESENT, True

    @on(
        ev.BookingMade,
        ev.BookingMoved,
        ev.BookingBegan,
        ev.BookingStopped,
        ev.BookingRefunded,
        ev.BookingEnded,
    )
    def _follow_booking(self, event: ev.BookingEvent, at: Instant) -> None:
        self._due, plan = PRESENT, self._planning.built
        if isinstance(event, ev.BookingMade):
            self._state.bookings_made += 1
            self._live[event.booking] = BookingRecord(
                made=event,
                number=self._state.bookings_made,
                grant=event.grant,
                made_at=at,
                outages=Outages(counted_to=int(event.start)),
            )
            self._jobs[event.booking] = {}
        booking = self._live[event.booking]
        if plan and isinstance(event, ev.BookingMade):
            plan.timeline.book(booking)
        elif isinstance(event, ev.BookingMoved):
            booking.grant, self._hosts_changed = event.grant, True
        elif isinstance(event, ev.BookingBegan):
            booking.began = True
        elif isinstance(event, ev.BookingStopped):
            booking.stopped = event
            booking.refunded_ticks += event.refund_ticks
        elif isinstance(event, ev.BookingRefunded):
            booking.refund_reason = event.reason
            booking.refunded_ticks += event.ticks
        elif isinstance(event, ev.BookingEnded):
            del self._live[booking.id], self._jobs[booking.id]
            self._hosts_changed = True
            self._ended.add(booking.number, booking.made.request, self.view(booking, at))
            if plan:
                plan.timeline.unbook(booking)
        self._news[f"out.{event.org}.bookings.{booking.id}"] = self.view(booking, at)

    @on(ev.BookingOutage)
    def _follow_outage(self, event: ev.BookingOutage, at: Instant) -> None:
        outages = self._live[event.booking].outages
        outages.lost_device_s = outages.lost_by(event.since)
        outages.counted_to, outages.devices = event.since, event.devices

    @on(ev.ChargeRefunded)
    def _follow_refund(self, event: ev.ChargeRefunded, at: Instant) -> None:
        if booking := self._live.get(event.id):
            booking.refunded_ticks += event.ticks
        elif ended := self._ended.find(event.id):
            self._ended.amend(less_refund(ended, event.ticks))

    def take_news(self) -> Iterable[tuple[str, object]]:
        news, self._news = self._news, {}
        return news.items()

    @on_job(*MOVES_A_JOB)
    def _follow_job(self, job: JobRecord, *_: object) -> None:
        if (name := job.submitted.request.booking) in self._jobs:
            self._live[name].used |= job.state == State.RUNNING
            if job.state in LIVE:
                self._jobs[name][job.id] = job
            else:
                self._jobs[name].pop(job.id, None)
            if self._live[name].stopped or self._live[name].end < self._due:
                self._due = PRESENT

    # Deciding

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        if now < self._due:
            return
        self._planning.ask_for_a_pass()
        skipped = self._skipped() if any(b.start <= now for b in self._live.values()) else []
        for booking in list(self._live.values()):
            if not booking.stopped and booking.start <= now:
                yield from self._note_outages(booking, skipped, now)
                if now >= booking.end:
                    yield from refund(booking, now)
                elif not booking.began:
                    yield ev.BookingBegan(booking.id, booking.made.org)
            if booking.stopped or now >= booking.end:
                yield from self._wind_up(booking)
        for booking in self._live.values() if self._hosts_changed else ():
            if not booking.stopped and now < booking.start and (grant := self._refuge(booking)):
                yield ev.BookingMoved(booking.id, booking.made.org, grant)
        ahead = (at for booking in self._live.values() for at in moments(booking) if at > now)
        self._due, self._hosts_changed = min(ahead, default=NEVER), False

    def _wind_up(self, booking: BookingRecord) -> Iterator[ev.Event]:
        """At a booking's end, the workers of its running jobs end them of their own accord."""
        jobs = self._jobs[booking.id]
        for job in list(jobs.values()):
            if booking.stopped:
                yield from stop(job, f"Its booking was stopped. {booking.stopped.reason}")
            elif job.state == State.QUEUED:
                yield from stop(job, "Its booking ended while it was queued.", State.TIMED_OUT)
        if not jobs:
            yield ev.BookingEnded(booking.id, booking.made.org)

    def _note_outages(
        self, booking: BookingRecord, skipped: list[Gap], now: Instant
    ) -> Iterator[ev.Event]:
        out_now = booking.outages.devices
        if self._hosts_changed or not booking.began:
            sells = self._planning.plan.timeline.sells
            out_now = devices_out(booking.grant, self._state.roster, sells)
        return note_outages(booking, out_now, skipped, now)

    def _refuge(self, booking: BookingRecord) -> Grant | None:
        """Other hosts of the same kind, if some of the booking's are out of service for good."""
        roster, dispatcher, old = self._state.roster, self._planning.plan, booking.grant
        where = dispatcher.timeline.layout.where
        if all(
            host in where and host not in roster.drained and host not in roster.quarantined
            for host in old.hosts
        ) and not any(card in roster.withdrawn for each in old.instances for card in each.cards):
            return None
        try:
            choices = dispatcher.offers.find(
                demand_of(booking.made.org, booking.made.request, old.ask)
            )
        except PodyardError:
            return None
        dispatcher.timeline.unbook(booking)
        found = self._search.find(choices, booking.start, old.limit_s)
        dispatcher.timeline.book(booking)
        if found is None:
            return None
        return replace(dispatcher.timeline.grant(*found, old.limit_s), price=old.price, tax=old.tax)

    # Answering

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {
            api.BOOK: self.book,
            api.QUOTE: self.quote,
            api.STOP_BOOKING: self.stop,
            api.STOP_ANY_BOOKING: self.stop,
            api.GET_BOOKING: self.get,
            api.BOOKINGS: self.newest,
            api.ALL_BOOKINGS: self.newest,
        }

    def book(self, caller: Caller, request: BookingRequest, now: Instant) -> Answer[Booking]:
        if earlier := self._repeat_of(caller.org, request, now):
            return earlier
        made = replace(self._draft(caller, request, now), booking=self._ids.new(BOOKING_PREFIX))
        yield made
        return self.view(self._live[made.booking], now)

    def quote(self, caller: Caller, request: BookingRequest, now: Instant) -> Quote:
        if earlier := self._repeat_of(caller.org, request, now):
            return earlier
        made = self._draft(caller, request, now)
        return quote_view(made, made.grant, self._state.roster)

    def _draft(self, caller: Caller, request: BookingRequest, now: Instant) -> ev.BookingMade:
        """The booking that would be made, as yet without an id. Every refusal comes from here."""
        fleet, dispatcher = self._state.roster.require_fleet(), self._planning.plan
        zone, asks = ZoneInfo(fleet.timezone), checks.read_gpus(request.gpu, fleet)
        start, length_s = window_of(request, now, zone)
        if any(ask.gpu == NONE for ask in asks):
            raise PodyardError(Code.BAD_REQUEST, "A booking is of accelerators. Name one.")
        choices = dispatcher.offers.find(demand_of(caller.org, request, *asks))
        self._check_room(caller.org, min(offer.hosts for offer in choices.offers))
        if request.max_hourly_cents is not None:
            choices = no_dearer_than(choices, request.max_hourly_cents, fleet.currency)
        available_ticks = self._state.credit[caller.org].available_ticks
        choices = affordable(choices, length_s, available_ticks, fleet.currency)

        dispatcher.planner.promises.keep_all(now)
        if (found := self._search.find(choices, start, length_s)) is None:
            raise self._search.conflict(choices, start, length_s, zone)
        grant = dispatcher.timeline.grant(*found, length_s)
        want = Want.of(grant.ask, grant.hold_ticks, now, length_s)._replace(booked_from=start)
        if breach := dispatcher.allowances.breach_by(caller.org, caller.user, want):
            raise quota_words.refusal(breach, fleet.currency, "Book less")
        return ev.BookingMade("", caller.org, caller.user, _as_kept(request), start, grant)

    def stop(self, caller: Caller, request: JobId, now: Instant) -> Answer[Booking]:
        view = self.get(caller, request, now)
        caller.check_owns(view.user, view.id, "stop")
        if (booking := self._live.get(request.id)) and not booking.stopped and now < booking.end:
            if booking.start <= now:
                yield from self._note_outages(booking, self._skipped(), now)
            yield ev.BookingStopped(view.id, view.org, f"Stopped by {caller.user}.", by=caller.user)
            yield from refund(booking, now)
        return self.get(caller, request, now)

    def get(self, caller: Caller, request: JobId, now: Instant) -> Booking:
        live = self._live.get(request.id)
        view = self.view(live, now) if live else self._ended.find(request.id)
        if view is None or not caller.sees(view.org):
            who = "The yard" if caller.is_operator else caller.org
            raise PodyardError(
                Code.NOT_FOUND,
                f"{who} has no booking {request.id!r}. `podyard bookings` lists them.",
            )
        return view

    def newest(self, caller: Caller, wanted: ListBookings, now: Instant) -> BookingPage:
        """An org's own, or for the operator, everyone's."""
        live = (
            (booking.number, self.view(booking, now))
            for booking in reversed(self._live.values())
            if caller.sees(booking.made.org)
            and (wanted.before is None or booking.number < wanted.before)
        )
        ended = self._ended.newest(caller, wanted)
        bookings, before = pages.newest_first(wanted.limit, live, ended)
        return BookingPage(bookings, before)

    def require_open(self, caller: Caller, booking_id: str, now: Instant) -> Grant:
        """What a booking that still takes jobs has for them."""
        view = self.get(caller, JobId(booking_id), now)
        if view.state not in ("booked", "active"):
            raise PodyardError(Code.NEVER_FITS, f"{view.id} has {view.state}, and takes no jobs.")
        return self._live[booking_id].grant

    def view(self, booking: BookingRecord, now: Instant) -> Booking:
        return booking_view(booking, self._state.roster, now)

    def _check_room(self, org: str, more_hosts: int) -> None:
        sizes = [len(each.grant.instances) for each in self._live.values() if each.made.org == org]
        if len(sizes) >= MAX_BOOKINGS:
            raise PodyardError(
                Code.QUEUE_FULL, f"{org} has {MAX_BOOKINGS:,} bookings, the most it may."
            )
        if sum(sizes) + more_hosts > MAX_BOOKED_HOSTS:
            raise PodyardError(
                Code.QUEUE_FULL,
                f"{org}'s bookings name {sum(sizes):,} hosts between them, and may name up to "
                f"{MAX_BOOKED_HOSTS:,}. Make fewer and longer ones.",
            )

    def _repeat_of(self, org: str, request: BookingRequest, now: Instant) -> Booking | None:
        if not request.key:
            return None
        keyed = (
            (self.view(each, now), fingerprint(each.made.request))
            for each in self._live.values()
            if (each.made.org, each.made.request.key) == (org, request.key)
        )
        earlier = next(keyed, None) or self._ended.find_by_key(org, request.key)
        if earlier and earlier[1] != fingerprint(_as_kept(request)):
            raise PodyardError(
                Code.KEY_CONFLICT,
                f"The key {request.key!r} belongs to {earlier[0].id}, whose request differs. "
                "Use another key.",
            )
        return earlier[0] if earlier else None


def _as_kept(request: BookingRequest) -> BookingRequest:
    """A bound on the price is no part of what is booked, so a key's repeat may have another."""
    return replace(request, max_hourly_cents=None)
