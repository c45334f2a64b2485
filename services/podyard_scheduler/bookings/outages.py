"""The time that a booking is not served, and the refund for it.

Each change in how many of its devices are out of service is an event, so the refund follows from
the journal alone. Time is counted in whole seconds.

A yard that is killed records nothing. So while a booking is active its count is also repeated now
and then, and the time across a count that was missed is an outage.
"""

import math
from collections.abc import Callable, Iterator

from podyard.base.clock import SMALL_STEP_S
from podyard.base.units import Instant, format_duration
from podyard.domain.roster import Roster
from podyard.messages import events as ev
from podyard.messages.facts import Grant
from podyard_scheduler.state import BookingRecord

RECOUNT_S = 300

Gap = tuple[Instant, Instant]
Skipped = Callable[[], list[Gap]]
"""The times that the clock has lately leapt over, as at a reboot, oldest first."""


def devices_out(grant: Grant, roster: Roster, sells: Callable[[str], bool]) -> int:
    return sum(
        len(roster.cards_out(instance.host).keys() & instance.devices)
        if sells(instance.host)
        else len(instance.devices)
        for instance in grant.instances
    )


def note_outages(
    booking: BookingRecord, out_now: int, skipped: list[Gap], now: Instant
) -> Iterator[ev.BookingOutage]:
    """What the journal lacks of a booking whose start has come. Each is applied before the next."""
    outages, latest = booking.outages, int(min(now, booking.end))
    gaps = [gap for gap in skipped if gap[1] > outages.counted_to]
    has_begun = booking.began or booking.used
    if not has_begun and now >= min(booking.start + SMALL_STEP_S, booking.end):
        gaps = [(booking.start, now)]  # No scheduler was there to begin it.
    elif booking.began and not gaps and now > outages.counted_to + RECOUNT_S + 2 * SMALL_STEP_S:
        gaps = [(outages.counted_to, now)]
    for gap_start, gap_end in gaps:
        since, until = max(int(gap_start), outages.counted_to), min(int(gap_end), latest)
        if since < until:
            out_before = outages.devices
            yield ev.BookingOutage(booking.id, booking.made.org, since, _devices(booking.grant))
            yield ev.BookingOutage(booking.id, booking.made.org, until, out_before)
    if out_now != outages.devices and now < booking.end:
        since = max(latest, outages.counted_to) if has_begun else outages.counted_to
        yield ev.BookingOutage(booking.id, booking.made.org, since, out_now)
    if outages.counted_to + RECOUNT_S <= now < booking.end:
        yield ev.BookingOutage(booking.id, booking.made.org, latest, out_now)


def moments(booking: BookingRecord) -> tuple[Instant, ...]:
    """When it must be looked at."""
    return booking.start, booking.outages.counted_to + RECOUNT_S, booking.end


def refund(booking: BookingRecord, now: Instant) -> Iterator[ev.BookingRefunded]:
    """For a booking that stops or ends now. What it was served is rounded up, as a job's time."""
    grant = booking.grant
    until = math.ceil(min(max(now, booking.start, booking.outages.counted_to), booking.end))
    lost_s = booking.outages.lost_by(until) // _devices(grant)
    served_s = until - booking.start - lost_s
    billed_s = grant.price.billed_s(served_s) if served_s else 0
    refunded_s = grant.price.billed_s(grant.limit_s) - billed_s
    if refunded_s and not booking.refund_reason:
        causes = []
        if until < booking.end:
            causes.append(f"{format_duration(booking.end - until)} that was left")
        if lost_s:
            causes.append(
                f"{format_duration(lost_s)} in which its devices were out of service "
                "or the yard was not running"
            )
        yield ev.BookingRefunded(
            booking=booking.id,
            org=booking.made.org,
            user=booking.made.user,
            ticks=refunded_s * grant.price.cents_per_hour,
            charged_at=booking.made_at,
            until=until,
            refunded_s=refunded_s,
            reason=f"It is refunded for {', and for '.join(causes)}.",
        )


def _devices(grant: Grant) -> int:
    return sum(len(instance.devices) for instance in grant.instances)
