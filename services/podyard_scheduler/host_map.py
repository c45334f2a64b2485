"""Every host with its health and what is on it, a page at a time."""

from collections.abc import Iterator

from podyard.hardware.catalogue import WHOLE
from podyard.messages.api import Caller
from podyard.messages.facts import Grant
from podyard.messages.scheduling import Health, HostPage, HostUse, HostView, MapHosts, UseKind
from podyard.roster import Roster, host_matches
from podyard.units import Instant, to_datetime
from podyard_scheduler.placement.partition import Layout
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.views import slice_view

_Holder = tuple[UseKind, str, str, Grant, Instant, Instant | None]


def host_map(state: SchedulerState, layout: Layout, caller: Caller, wanted: MapHosts) -> HostPage:
    """A tenant sees the blocks that are open to it, and the operator sees all."""
    holders, roster, workers = list(_holders(state)), state.roster, state.roster.assignment()
    used = {instance.host for _, _, _, grant, _, _ in holders for instance in grant.instances}
    names = [
        name
        for block in layout.fleet.blocks
        if not caller.org or block.open_to(caller.org)
        for name in block.host_names()
        if wanted.hosts == "*" or host_matches(name, wanted.hosts)
        if wanted.idle or name in used or _health(name, False, roster, workers.get(name))[0] != "up"
    ]
    end = wanted.offset + wanted.limit
    uses: dict[str, list[HostUse]] = {name: [] for name in names[wanted.offset : end]}
    for kind, holder, org, grant, since, until in holders:
        own = caller.org in ("", org)
        known = holder if own else None, org if own else None
        share = None if grant.ask.milli == WHOLE else grant.ask.milli / WHOLE
        times = to_datetime(since), None if until is None else to_datetime(until)
        place = slice_view(grant.ask, grant.slice)
        for instance in grant.instances:
            if instance.host in uses:
                use = HostUse(kind, *known, instance.devices, share, place, *times)
                uses[instance.host].append(use)

    views = []
    for name, on_it in uses.items():
        partition, index = layout.where[name]
        terms, machine, torus = partition.terms, partition.machine, partition.torus
        busy = any(use.kind != "booking" for use in on_it)
        health = _health(name, busy, roster, workers.get(name))
        kind_of_host = terms.zone, terms.machine, machine.gpu, machine.gpus
        origin = torus.origin(index) if torus else None
        views.append(HostView(name, *kind_of_host, origin, *health, on_it))
    return HostPage(views, len(names), end if end < len(names) else None)


def _holders(state: SchedulerState) -> Iterator[_Holder]:
    for job in state.jobs.live.values():
        if job.attempts and not (attempt := job.attempts[-1]).closed:
            grant, since = attempt.grant, attempt.started_at or attempt.placed_at
            if job.submitted.holds:
                yield "instance", job.id, job.org, grant, since, None
            else:
                yield "job", job.id, job.org, grant, since, since + grant.limit_s
    for booking in state.bookings.values():
        yield "booking", booking.id, booking.made.org, booking.grant, booking.start, booking.end


def _health(host: str, busy: bool, roster: Roster, worker: str | None) -> tuple[Health, str | None]:
    if host in roster.quarantined:
        return "quarantined", roster.quarantined[host]
    if host in roster.drained:
        return "draining" if busy else "drained", "The operator drained it."
    if worker is None:
        return "down", "No worker serves it."
    if not roster.workers[worker].incarnation or roster.workers[worker].leaving:
        return "down", f"Its worker, {worker}, is not running."
    return "up", None
