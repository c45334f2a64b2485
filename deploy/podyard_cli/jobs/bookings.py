"""`podyard book` and `podyard bookings`, and what other commands do with a booking's id."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import msgspec
from cyclopts import Parameter

import podyard
from podyard.base.errors import Code, PodyardError
from podyard.base.units import format_duration, parse_duration
from podyard.client import Client
from podyard.messages.replies import Job
from podyard.messages.scheduling import BOOKING_PREFIX, Booking, Quote
from podyard_cli import output
from podyard_cli.jobs import job_views
from podyard_cli.options import Json, Org, Yes

_COLOURS = {"booked": "yellow", "active": "cyan", "ended": "green", "stopped": "magenta"}


async def book(
    *,
    gpu: list[str],
    start: str,
    end: str | None = None,
    duration: Annotated[str | None, Parameter(name="--for")] = None,
    zone: str | None = None,
    within: Literal["sub-block", "block"] | None = None,
    name: str | None = None,
    key: str | None = None,
    quote: Annotated[bool, Parameter(show_default=False)] = False,
    yes: Yes = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Set devices aside for a window of time, and pay for them now.

    Jobs sent with `--booking ID` run there at no further charge. `podyard stop ID` refunds the
    time that is left.

    Example: `podyard book --gpu h100:8 --start 22:00 --for 2h`

    Parameters
    ----------
    gpu
        Such as `h100:8` or `v5p-128`. Repeat it, or use commas, for fallbacks.
    start
        `22:00`, `tomorrow 9am`, `2027-03-01 22:00`, `+30m` or `now`: in the fleet's time zone,
        unless it has an offset.
    end
        Written like the start.
    duration
        In place of an end: `2h`, `1h30m`, or minutes.
    zone
        Only in this zone.
    within
        Keep all of its hosts within one of these.
    name
        A name to show beside its id.
    key
        The same key and request give the same booking, however often they are sent.
    quote
        Only show what the booking would be, and its charge.
    """
    if (end is None) == (duration is None):
        raise PodyardError(Code.BAD_REQUEST, "Give either --end TIME or --for DURATION.")
    for_s = None if duration is None else parse_duration(duration, bare="m")
    window = {"start": start, "end": end, "for_s": for_s}
    place = {"zone": zone, "within": within}
    request: dict[str, Any] = {"gpu": gpu, **window, **place, "name": name, "key": key}
    if quote or output.will_ask(yes=yes):
        async with podyard.connect(org) as yard:
            quoted = await yard.quote(request)
        if quote:
            output.print_json(quoted) if json else _show_quote(quoted)
            return
        output.confirm(_offer(quoted), yes=False)
        request["max_hourly_cents"] = quoted.hourly_cents
    async with podyard.connect(org) as yard:
        booking = await yard.book(request)
    output.print_json(booking) if json else show_booking(booking)


async def bookings(*, org: Org = None, json: Json = False) -> None:
    """List the org's bookings, newest first.

    Example: `podyard bookings`
    """
    async with podyard.connect(org) as yard:
        found = [booking async for booking in yard.bookings()]
    if json:
        output.print_json(found)
    elif found:
        show_bookings(found)
    else:
        output.tell("No bookings yet. Try `podyard book --gpu h100 --start 22:00 --for 2h`.")


def is_booking(some_id: str) -> bool:
    return some_id.startswith(BOOKING_PREFIX)


async def jobs_in(yard: Client, booking_id: str) -> list[Job]:
    """Oldest first."""
    await yard.booking(booking_id)
    return [job async for job in yard.jobs(booking=booking_id)][::-1]


async def show_status(yard: Client, booking_id: str, json: bool, *, most: int) -> None:
    booking, jobs = await yard.booking(booking_id), await jobs_in(yard, booking_id)
    if json:
        output.print_json(msgspec.to_builtins(booking) | {"jobs": [job.id for job in jobs]})
        return
    show_booking(booking)
    if jobs:
        output.show()
        output.tell(job_views.total(jobs))
        job_views.show_jobs(jobs[-most:], ZoneInfo(booking.timezone))
    if len(jobs) > most:
        output.tell(f"These are the newest {most:,}. --last N shows more.")


async def note_cut_limits(yard: Client, asked: Iterable[tuple[Job, int | None]]) -> None:
    """Given new jobs and the limits that they asked for, name each booking that ends sooner."""
    longest: dict[str, tuple[int, datetime]] = {}
    for job, limit_s in asked:
        if job.booking and limit_s and not job.ended:
            this = limit_s, job.submitted_at
            longest[job.booking] = max(this, longest.get(job.booking, this))
    for booking_id, (limit_s, submitted_at) in longest.items():
        booking = await yard.booking(booking_id)
        left_s = round((booking.end - max(booking.start, submitted_at)).total_seconds())
        if limit_s > left_s:
            output.tell(
                f"note: {booking.id} has only {format_duration(left_s)} left, so a limit of "
                f"{format_duration(limit_s)} is cut short at the booking's end."
            )


def _offer(quoted: Quote) -> str:
    return (
        f"This books {job_views.devices(quoted)} from {_time(quoted.start, quoted)} to "
        f"{_time(quoted.end, quoted)} ({quoted.timezone}), and charges {quoted.org} "
        f"{quoted.currency} {quoted.charge} now."
    )


def _show_quote(quoted: Quote) -> None:
    output.show_fields(_terms(quoted))
    output.tell("This is a quote. Nothing is booked.")


def _terms(quoted: Quote) -> dict[str, output.Cell]:
    length = format_duration((quoted.end - quoted.start).total_seconds())
    return {
        "gpu": job_views.devices(quoted) + job_views.place(quoted),
        "start": f"{_time(quoted.start, quoted)} ({quoted.timezone})",
        "end": f"{_time(quoted.end, quoted)} (after {length})",
        "charge": f"{quoted.currency} {quoted.charge}",
    }


def show_booking(booking: Booking) -> None:
    takes_jobs = booking.state in ("booked", "active")
    output.show_fields(
        {
            "booking": booking.id,
            "name": booking.name,
            "state": output.text(booking.state, _COLOURS[booking.state]),
            "reason": booking.reason,
            **_terms(booking),
            "use it": f"podyard run --booking {booking.id} IMAGE -- COMMAND"
            if takes_jobs
            else None,
        }
    )


def show_bookings(found: Sequence[Booking], *, with_orgs: bool = False) -> None:
    columns: dict[str, list[output.Cell]] = {
        "BOOKING": [each.id for each in found],
        "ORG": [each.org for each in found],
        "USER": [each.user for each in found],
        "NAME*": [each.name for each in found],
        "STATE": [output.text(each.state, _COLOURS[each.state]) for each in found],
        "GPU": [job_views.devices(each) for each in found],
        f"START ({found[0].timezone})": [_time(each.start, each) for each in found],
        "END": [_time(each.end, each) for each in found],
        f"{found[0].currency}>": [each.charge for each in found],
    }
    if not with_orgs:
        del columns["ORG"]
    output.show_table(list(columns), zip(*columns.values(), strict=True))


def _time(moment: datetime, booking: Quote) -> str:
    return f"{moment.astimezone(ZoneInfo(booking.timezone)):%Y-%m-%d %H:%M:%S}".removesuffix(":00")
