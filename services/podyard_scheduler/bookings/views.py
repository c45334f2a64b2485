"""Bookings and quotes as tenants see them."""

from msgspec.structs import asdict, replace

from podyard.base.money import format_ticks
from podyard.base.units import Instant, to_datetime
from podyard.domain.roster import Roster
from podyard.hardware.catalogue import WHOLE
from podyard.messages.events import BookingMade
from podyard.messages.facts import Grant, Instance
from podyard.messages.scheduling import Booking, BookingState, Quote
from podyard_scheduler.state import BookingRecord
from podyard_scheduler.views.replies import slice_view


def quote_view(made: BookingMade, grant: Grant, roster: Roster) -> Quote:
    return Quote(
        org=made.org,
        user=made.user,
        name=made.request.name,
        gpu=grant.ask.pool,
        count=grant.ask.count,
        share=None if grant.ask.milli == WHOLE else grant.ask.milli / WHOLE,
        slice=slice_view(grant.ask, grant.slice),
        span=grant.span,
        instance_type=grant.instance_type,
        zone=grant.zone,
        hosts=grant.hosts,
        physical=grant.physical,
        start=to_datetime(made.start),
        end=to_datetime(made.start + grant.limit_s),
        timezone=roster.require_fleet().timezone,
        hourly_cents=grant.price.cents_per_hour,
        charge=format_ticks(grant.hold_ticks),
        charge_ticks=grant.hold_ticks,
        currency=grant.currency,
    )


def booking_view(booking: BookingRecord, roster: Roster, now: Instant) -> Booking:
    state: BookingState = "booked" if now < booking.start else "active"
    reason = None
    if booking.stopped:
        state, reason = "stopped", booking.stopped.reason
    elif now >= booking.end:
        state = "ended"
    else:
        reason = _warning(booking.grant, roster)
    if booking.refund_reason:
        reason = f"{reason} {booking.refund_reason}" if reason else booking.refund_reason
    quote = quote_view(booking.made, booking.grant, roster)
    view = Booking(**asdict(quote), id=booking.id, state=state, reason=reason)
    return less_refund(view, booking.refunded_ticks)


def _warning(grant: Grant, roster: Roster) -> str | None:
    if not (out := [each.host for each in grant.instances if _is_out(each, roster)]):
        return None
    if len(out) == 1:
        return f"{out[0]} is out of service, and takes no jobs until it is back."
    return (
        f"{len(out):,} of its hosts, such as {out[0]}, are out of service, "
        "and take no jobs until they are back."
    )


def _is_out(instance: Instance, roster: Roster) -> bool:
    host, worker = instance.host, roster.assignment().get(instance.host)
    return bool(
        host in roster.drained
        or host in roster.quarantined
        or worker is None
        or not roster.workers[worker].takes_work
        or roster.shortfall(host)
        or roster.cards_out(host).keys() & instance.devices
    )


def less_refund(view: Booking, ticks: int) -> Booking:
    left_ticks = view.charge_ticks - ticks
    return replace(view, charge=format_ticks(left_ticks), charge_ticks=left_ticks)
