"""`podyard admin hosts`, `drain` and `resume`."""

from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from podyard.base.decoding import convert
from podyard.base.errors import PodyardError
from podyard.base.home import Home
from podyard.messages import api
from podyard.messages.replies import HostList
from podyard.messages.requests import Hosts
from podyard.messages.scheduling import Booking, Drain, HostUse, HostView, MapHosts
from podyard_cli import output
from podyard_cli.jobs.bookings import show_bookings
from podyard_cli.jobs.job_views import local_time
from podyard_cli.options import Json
from podyard_cli.yard.all_bookings import every_booking
from podyard_launcher.admin import Operator, operate

_USES_SHOWN = 8


async def hosts(
    *,
    every: Annotated[
        bool, Parameter(name="--all", help="Those in service too.", show_default=False)
    ] = False,
    json: Json = False,
) -> None:
    """List the hosts that are down or out of service, why, and what still runs on each.

    Example: `podyard admin hosts --all`
    """
    found: list[HostView] = []
    async with operate(Home.locate()) as operator:
        offset: int | None = 0
        while offset is not None:
            page = await operator.bus.ask(api.ALL_HOSTS, MapHosts(idle=every, offset=offset))
            found += (host for host in page.hosts if every or host.reason)
            offset = page.next
    if json:
        output.print_json([_document(host) for host in found])
    elif found:
        output.show_table(["HOST", "STATE", "RUNNING*", "BUSY UNTIL", "WHY*"], map(_row, found))
    else:
        output.show("No host or card is down or out of service. --all lists every host.")


async def drain(
    pattern: str, /, *more: str, force: bool = False, reason: str | None = None, json: Json = False
) -> None:
    """Take hosts out of service, by name or glob. They finish their jobs and take no more.

    It lists the bookings that still have any of them, as they have begun or could not be moved.

    Example: `podyard admin drain syd-h100-8x/0 'syd-l4-*' --reason 'new fans'`

    Parameters
    ----------
    pattern
        A host, a sub-block or a block, as in BLOCK/SUB-BLOCK/HOST.
    force
        End their jobs now, at no charge, and queue them again.
    reason
        Why, for `admin hosts` and for users who look at the fleet.
    """
    request = convert({"patterns": (pattern, *more), "force": force, "reason": reason}, Drain)
    async with operate(Home.locate()) as operator:
        found = await operator.bus.ask(api.DRAIN, request)
        left = await _bookings_left_on(operator, found)
    first, *others = found.hosts
    hosts = f"{first} and {len(others):,} more take" if others else f"{first} takes"
    running = "is ended, to run again elsewhere if it can" if force else "may finish"
    if json:
        _print_json(found, left)
        return
    output.show(f"{hosts} no more jobs. What runs there {running}.")
    if left:
        output.show(
            "These bookings could not be moved. Their time without those hosts is refunded."
        )
        show_bookings(left, with_orgs=True)


async def resume(pattern: str, /, *more: str, json: Json = False) -> None:
    """Put hosts back in service, by name or glob. A card that was withdrawn is probed again first.

    Example: `podyard admin resume 'syd-l4-a/*'`
    """
    async with operate(Home.locate()) as operator:
        found = await operator.bus.ask(api.RESUME, Hosts((pattern, *more)))
    if json:
        _print_json(found)
    elif found.hosts:
        output.show_table(["HOST", "WHY IT WAS OUT*"], found.hosts.items())
    else:
        output.show("None of those hosts was out of service.")


async def _bookings_left_on(operator: Operator, drained: HostList) -> list[Booking] | None:
    """Once the scheduler has moved those that it can. None if it does not answer."""
    try:
        await operator.until_caught_up("scheduler")
        return [
            booking
            async for booking in every_booking(operator)
            if booking.state in ("booked", "active")
            and any(host in drained.hosts for host in booking.hosts)
        ]
    except PodyardError as error:
        output.tell(f"The hosts are drained, but their bookings could not be looked up. {error}")
        return None


def _document(host: HostView) -> dict[str, Any]:
    fields = msgspec.structs.asdict(host)
    return {"host": fields.pop("name"), **fields}


def _row(host: HostView) -> list[output.Cell]:
    running = [use for use in host.uses if use.kind != "booking"]
    named = ", ".join(f"{use.id} ({use.org}/{use.user})" for use in running[:_USES_SHOWN])
    if more := len(running[_USES_SHOWN:]):
        named += f" and {more:,} more"
    return [host.name, host.health, named or None, _busy_until(running), host.reason]


def _busy_until(running: list[HostUse]) -> str | None:
    """At the latest. A group's instance has no end."""
    ends = [use.end for use in running if use.end]
    return "no end" if len(ends) < len(running) else local_time(max(ends, default=None))


def _print_json(found: HostList, bookings: list[Booking] | None = None) -> None:
    rows: dict[str, dict[str, Any]] = {
        host: {"host": host, "reason": reason} for host, reason in found.hosts.items()
    }
    for booking in bookings or ():
        for host in rows.keys() & booking.hosts:
            rows[host].setdefault("bookings", []).append(booking.id)
    output.print_json(list(rows.values()))
