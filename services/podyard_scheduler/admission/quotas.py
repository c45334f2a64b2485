"""The caps on each org and user, and their use: of devices at once, and of money in a month."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import UNSET

from podyard.base.money import TICKS_PER_CENT
from podyard.base.units import YEAR_S, Instant
from podyard.domain.lifecycle import JobRecord
from podyard.hardware.catalogue import WHOLE
from podyard.messages import events as ev
from podyard.messages.quotas import ALL_TYPES, DEFAULT_USER, Caps
from podyard_scheduler.admission.quota_terms import Breach, Cap, Holder, Holding, Limits, Want
from podyard_scheduler.placement.host import NEVER, PRESENT
from podyard_scheduler.stage import Stage, on, on_job
from podyard_scheduler.state import BookingRecord, SchedulerState, Spending, allotment_name


class Month(NamedTuple):
    name: str
    start: Instant
    end: Instant


_LAST_MONTH = Month("9000-01", datetime(9000, 1, 1, tzinfo=UTC).timestamp(), NEVER)
"""A replay may run on past the end of the calendar."""


class Quotas(Stage):
    """Every holder's use is followed, so a new cap counts all that there is already."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._caps: dict[tuple[str, str], dict[Holder, Limits]] = {}
        self._held: defaultdict[Holder, Holding] = defaultdict(Holding)
        self._running: defaultdict[str, dict[str, JobRecord]] = defaultdict(dict)
        """By org, the jobs whose devices count."""
        self._bookings: dict[str, list[BookingRecord]] | None = None
        self._month = Month("", NEVER, PRESENT)
        for job in state.jobs.live.values():
            for attempt in job.attempts:
                if attempt.charge_ticks is None:
                    self._hold_ticks(job, attempt.grant.hold_ticks - attempt.drawn_ticks)
            if job.attempts and not job.attempts[-1].closed:
                self._hold_devices(job, +1)

    # Folding

    @on(ev.QuotaSet)
    def _set(self, event: ev.QuotaSet, at: Instant) -> None:
        holders = self._state.quotas.setdefault(event.org, {})
        holders[event.holder] = event.caps
        if event.caps == Caps():
            del holders[event.holder]
        self._caps = {}
        self._state.eased_at[_key(Holder(event.org, DEFAULT_USER))] = at

    @on(ev.FleetDeclared)
    def _forget_the_zone(self, *_: object) -> None:
        self._month = Month("", NEVER, PRESENT)

    @on_job(ev.JobPlaced)
    def _begin(self, job: JobRecord, event: ev.JobPlaced, at: Instant) -> None:
        self._hold_ticks(job, event.grant.hold_ticks)
        self._hold_devices(job, +1)

    @on_job(ev.AttemptClosed)
    def _end(self, job: JobRecord, event: ev.AttemptClosed, at: Instant) -> None:
        self._hold_devices(job, -1)
        self._ease(job.org, job.submitted.user, at)

    @on_job(ev.LimitExtended)
    def _hold_more(self, job: JobRecord, event: ev.LimitExtended, at: Instant) -> None:
        self._hold_ticks(job, event.ticks)

    @on_job(ev.StretchCharged)
    def _draw(self, job: JobRecord, event: ev.StretchCharged, at: Instant) -> None:
        self._hold_ticks(job, -event.ticks)
        self._spend(job.org, job.submitted.user, event.ticks, at)

    @on_job(ev.JobCharged)
    def _settle(self, job: JobRecord, event: ev.JobCharged, at: Instant) -> None:
        attempt = job.attempts[event.attempt - 1]
        self._hold_ticks(job, attempt.drawn_ticks - attempt.grant.hold_ticks)
        self._spend(job.org, job.submitted.user, event.ticks, at)

    @on(ev.BookingMade)
    def _book(self, event: ev.BookingMade, at: Instant) -> None:
        self._bookings = None
        self._spend(event.org, event.user, event.grant.hold_ticks, at)

    @on(ev.BookingEnded)
    def _unbook(self, event: ev.BookingEnded, at: Instant) -> None:
        self._bookings = None
        self._ease(event.org, self._state.bookings[event.booking].made.user, at)

    @on(ev.BookingStopped)
    def _stop_booking(self, event: ev.BookingStopped, at: Instant) -> None:
        user = self._state.bookings[event.booking].made.user
        self._give_back(event.org, user, event.refund_ticks, at, at)

    @on(ev.ChargeRefunded, ev.BookingRefunded)
    def _refund(self, event: ev.ChargeRefunded | ev.BookingRefunded, at: Instant) -> None:
        self._give_back(event.org, event.user, event.ticks, event.charged_at, at)

    def _give_back(self, org: str, user: str, ticks: int, charged_at: Instant, at: Instant) -> None:
        """Last month's refund buys nothing in this one."""
        if ticks and charged_at >= self.month(at).start:
            self._spend(org, user, -ticks, at)
            self._ease(org, user, at)

    def _hold_ticks(self, job: JobRecord, ticks: int) -> None:
        for holder in Holder.both(job.org, job.submitted.user) if ticks else ():
            self._held[holder].ticks += ticks

    def _hold_devices(self, job: JobRecord, sign: int) -> None:
        grant = job.attempts[-1].grant
        if grant.preemptible or not grant.ask.count or allotment_name(job.submitted):
            return
        want = Want.of(grant.ask, 0, PRESENT, None)
        for holder in Holder.both(job.org, job.submitted.user):
            self._held[holder].add(want, sign)
        if sign > 0:
            self._running[job.org][job.id] = job
        else:
            del self._running[job.org][job.id]

    def _spend(self, org: str, user: str, ticks: int, at: Instant) -> None:
        if not ticks:
            return
        month, by_holder = self.month(at).name, self._state.spending.setdefault(org, {})
        for name in (user, ""):
            if (spending := by_holder.get(name)) is None or spending.month != month:
                spending = by_holder[name] = Spending(month)
            spending.ticks = max(spending.ticks + ticks, 0)

    def _ease(self, org: str, user: str, at: Instant) -> None:
        for holder in self.caps(org, user):
            self._state.eased_at[_key(holder)] = at

    # The caps

    def caps(self, org: str, user: str) -> dict[Holder, Limits]:
        """Of the user and of the org, for whichever has any."""
        if (caps := self._caps.get((org, user))) is None:
            both = {holder: self.limits(holder) for holder in Holder.both(org, user)}
            caps = {holder: each for holder, each in both.items() if each != ({}, None, None)}
            self._caps[org, user] = caps
        return caps

    def limits(self, holder: Holder) -> Limits:
        holders = self._state.quotas.get(holder.org, {})
        own = holders.get(holder.user, Caps())
        default = holders.get(DEFAULT_USER, Caps()) if holder.user else Caps()
        devices = default.devices | own.devices
        longest_s = default.longest_s if own.longest_s is UNSET else own.longest_s
        cents = default.monthly_cents if own.monthly_cents is UNSET else own.monthly_cents
        return Limits(
            devices={gpu: most for gpu, most in devices.items() if most is not None},
            longest_s=None if longest_s is UNSET else longest_s,
            monthly_cents=None if cents is UNSET else cents,
        )

    def longest_s(self, org: str, user: str) -> int:
        caps = self.caps(org, user).values()
        return min((each.longest_s or YEAR_S for each in caps), default=YEAR_S)

    def breach(self, holder: Holder, want: Want, aside: Holding | None = None) -> Breach | None:
        """The first cap that would be passed, with what is in use and what is set aside."""
        if never := self.never_fits(holder, want):
            return never
        limits, aside = self.limits(holder), aside or Holding()
        for gpu in (want.gpu, ALL_TYPES) if want.milli else ():
            if (most := limits.devices.get(gpu)) is not None:
                used = self._peak_milli(holder, gpu, want) + aside.milli[gpu]
                if used + want.milli > most * WHOLE:
                    return Breach(holder, want, Cap.DEVICES, most * WHOLE, used, gpu)
        if want.ticks and limits.monthly_cents is not None:
            used = self.spent_ticks(holder, want.asked_at) + self.held_ticks(holder) + aside.ticks
            if used + want.ticks > (most := limits.monthly_cents * TICKS_PER_CENT):
                return Breach(holder, want, Cap.MONTHLY, most, used)
        return None

    def never_fits(self, holder: Holder, want: Want) -> Breach | None:
        """The first cap that would be passed with nothing else in use."""
        limits = self.limits(holder)
        for gpu in (want.gpu, ALL_TYPES):
            if (most := limits.devices.get(gpu)) is not None and want.milli > most * WHOLE:
                return Breach(holder, want, Cap.DEVICES, most * WHOLE, 0, gpu)
        if limits.longest_s and (want.length_s or 0) > limits.longest_s:
            return Breach(holder, want, Cap.LONGEST, limits.longest_s)
        cents = limits.monthly_cents
        if cents is not None and want.ticks > cents * TICKS_PER_CENT:
            return Breach(holder, want, Cap.MONTHLY, cents * TICKS_PER_CENT)
        return None

    def rules_out(self, org: str, user: str, wants: Iterable[Want]) -> Breach | None:
        """The quota in the way of the first of these, if each could never be had."""
        first = None
        for want in wants if (caps := self.caps(org, user)) else ():
            if not (breaches := [*filter(None, (self.never_fits(each, want) for each in caps))]):
                return None
            first = first or breaches[0]
        return first

    def ticks_left(self, org: str, user: str, now: Instant) -> float:
        """Of what may be spent in this month."""
        return min(
            (
                cents * TICKS_PER_CENT - self.spent_ticks(holder, now) - self.held_ticks(holder)
                for holder, limits in self.caps(org, user).items()
                if (cents := limits.monthly_cents) is not None
            ),
            default=math.inf,
        )

    def room_by(self, breach: Breach) -> Instant:
        """When enough of the jobs that run will have reached their limits to leave room."""
        lacking = breach.used + breach.want.milli - breach.most
        for end, milli in sorted(self._ends(breach.holder, breach.gpu)):
            if (lacking := lacking - milli) <= 0:
                return end
        return NEVER

    def free_since(self, job: JobRecord, now: Instant) -> Instant:
        """A time since which no quota has held the job back."""
        eased_at = self._state.eased_at
        if not eased_at:
            return PRESENT
        caps = self.caps(job.org, job.submitted.user)
        times = [eased_at.get(_key(each), PRESENT) for each in (*caps, (job.org, DEFAULT_USER))]
        if any(each.monthly_cents is not None for each in caps.values()):
            times.append(self.month(now).start)
        return max(times)

    # The use

    def month(self, at: Instant) -> Month:
        """In the fleet's time zone."""
        if at >= _LAST_MONTH.start:
            return _LAST_MONTH
        if not self._month.start <= at < self._month.end:
            zone = ZoneInfo(self._state.roster.require_fleet().timezone)
            local = datetime.fromtimestamp(at, zone)
            year, month = divmod(local.year * 12 + local.month, 12)
            start = datetime(local.year, local.month, 1, tzinfo=zone)
            end = datetime(year, month + 1, 1, tzinfo=zone)
            self._month = Month(f"{start:%Y-%m}", start.timestamp(), end.timestamp())
        return self._month

    def spent_ticks(self, holder: Holder, now: Instant) -> int:
        spending = self._state.spending.get(holder.org, {}).get(holder.user)
        return spending.ticks if spending and spending.month == self.month(now).name else 0

    def held_ticks(self, holder: Holder) -> int:
        return self._held[holder].ticks if holder in self._held else 0

    def milli_in_use(self, holder: Holder, now: Instant) -> Counter[str]:
        holding = self._held[holder].copy() if holder in self._held else Holding()
        for booking in self._bookings_of(holder, ALL_TYPES):
            if booking.start <= now:
                holding.add(Want.of(booking.grant.ask, 0, now, None))
        return +holding.milli

    def users(self, org: str) -> set[str]:
        """Those who have caps of their own, or any use."""
        users = {holder.user for holder in self._held if holder.org == org}
        users.update(self._state.quotas.get(org, ()), self._state.spending.get(org, ()))
        users.update(each.made.user for each in self._bookings_of(Holder(org), ALL_TYPES))
        return users - {""}

    def _peak_milli(self, holder: Holder, gpu: str, want: Want) -> int:
        """The most that jobs and bookings have between them while it would run."""
        bookings = [
            each
            for each in self._bookings_of(holder, gpu)
            if each.start < want.end and want.start < each.end
        ]
        held = self._held[holder].milli[gpu] if holder in self._held else 0
        if not bookings and want.booked_from is None:
            return held
        soon = want.asked_at + 1  # A job that has overrun its limit is still there.
        changes = [(max(end, soon), -milli) for end, milli in self._ends(holder, gpu)]
        for booking in bookings:
            milli = booking.grant.ask.count * booking.grant.ask.milli
            changes += (booking.start, milli), (booking.end, -milli)
        changes.append((want.start, 0))
        peak = 0
        for at, milli in sorted(changes):
            held += milli
            if milli >= 0 and want.start <= at < want.end:
                peak = max(peak, held)
        return peak

    def _ends(self, holder: Holder, gpu: str) -> list[tuple[Instant, int]]:
        ends = []
        for job in self._running[holder.org].values():
            attempt = job.attempts[-1]
            ask = attempt.grant.ask
            if holder.user in ("", job.submitted.user) and gpu in (ALL_TYPES, ask.gpu):
                end = (attempt.started_at or attempt.placed_at) + attempt.grant.limit_s
                ends.append((NEVER if job.submitted.instance else end, ask.count * ask.milli))
        return ends

    def _bookings_of(self, holder: Holder, gpu: str) -> list[BookingRecord]:
        if self._bookings is None:
            self._bookings = {}
            for booking in self._state.bookings.values():
                self._bookings.setdefault(booking.made.org, []).append(booking)
        return [
            each
            for each in self._bookings.get(holder.org, ())
            if holder.user in ("", each.made.user) and gpu in (ALL_TYPES, each.grant.ask.gpu)
        ]


def _key(holder: tuple[str, str]) -> str:
    return "/".join(holder)
