"""Every host with its health and what is on it, a page at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from podyard.base.units import Instant, to_datetime
from podyard.domain.assignment import matching_hosts
from podyard.domain.roster import Roster
from podyard.hardware.catalogue import WHOLE
from podyard.messages.api import Caller
from podyard.messages.facts import Grant, Instance
from podyard.messages.scheduling import Health, HostPage, HostUse, HostView, MapHosts, UseKind
from podyard_scheduler.planning.timeline import Timeline
from podyard_scheduler.state import SchedulerState
from podyard_scheduler.views import pages
from podyard_scheduler.views.replies import slice_view


class _Holder(NamedTuple):
    kind: UseKind
    id: str
    org: str
    user: str
    grant: Grant
    since: Instant
    until: Instant | None


_Held = list[tuple[_Holder, Instance]]

_MAX_USES = 5000
"""A page takes no more hosts once they have this many jobs and bookings on them."""


def host_map(
    state: SchedulerState, timeline: Timeline, caller: Caller, wanted: MapHosts
) -> HostPage:
    """A tenant sees the blocks that are open to it, and the operator sees all."""
    holders = list(_holders(state))
    names = _names(state.roster, timeline, holders, caller, wanted)
    on_host: dict[str, _Held] = {
        name: [] for name in names[wanted.offset : wanted.offset + wanted.limit]
    }
    for holder in holders:
        for instance in holder.grant.instances:
            if instance.host in on_host:
                on_host[instance.host].append((holder, instance))

    views, uses = [], 0
    for name, held in on_host.items():
        views.append(_host_view(name, held, state.roster, timeline, caller))
        if (uses := uses + len(held)) >= _MAX_USES:
            break
    views = list(pages.while_there_is_room(views))
    end = wanted.offset + len(views)
    return HostPage(views, len(names), end if end < len(names) else None)


def _names(
    roster: Roster, timeline: Timeline, holders: list[_Holder], caller: Caller, wanted: MapHosts
) -> list[str]:
    names: list[str] = []
    for block in timeline.layout.fleet.blocks:
        if caller.is_operator or block.open_to(caller.org):
            names += timeline.layout.hosts_of[block.name]
    if not wanted.idle:
        used = {instance.host for holder in holders for instance in holder.grant.instances}
        names = [
            name
            for name in names
            if name in used or not timeline.sells(name) or roster.cards_out(name)
        ]
    return names if wanted.hosts == "*" else matching_hosts(names, wanted.hosts)


def _host_view(
    name: str, held: _Held, roster: Roster, timeline: Timeline, caller: Caller
) -> HostView:
    partition, index = timeline.layout.where[name]
    busy = any(holder.kind != "booking" for holder, _ in held)
    outage = _outage(roster, timeline.assignment.get(name))
    return HostView(
        name=name,
        zone=partition.terms.zone,
        instance_type=partition.terms.machine,
        gpu=partition.machine.gpu,
        gpus=partition.machine.gpus,
        origin=partition.torus.origin(index) if partition.torus else None,
        health=_health(name, roster, busy=busy, is_served=outage is None),
        reason=_reason(name, roster, outage, caller),
        uses=[_use(holder, instance, caller) for holder, instance in held],
        physical=partition.terms.physical,
        withdrawn=tuple(roster.cards_out(name)),
    )


def _use(holder: _Holder, instance: Instance, caller: Caller) -> HostUse:
    own, ask = caller.sees(holder.org), holder.grant.ask
    return HostUse(
        kind=holder.kind,
        id=holder.id if own else None,
        org=holder.org if own else None,
        user=holder.user if own else None,
        devices=instance.devices,
        share=None if ask.milli == WHOLE else ask.milli / WHOLE,
        slice=slice_view(ask, holder.grant.slice),
        start=to_datetime(holder.since),
        end=None if holder.until is None else to_datetime(holder.until),
    )


def _holders(state: SchedulerState) -> Iterator[_Holder]:
    for job in state.jobs.live.values():
        if job.attempts and not (attempt := job.attempts[-1]).closed:
            grant, since = attempt.grant, attempt.started_at or attempt.placed_at
            user = job.submitted.user
            if job.submitted.instance:
                yield _Holder("instance", job.id, job.org, user, grant, since, None)
            else:
                yield _Holder("job", job.id, job.org, user, grant, since, since + grant.limit_s)
    for booking in state.bookings.values():
        org, user = booking.made.org, booking.made.user
        yield _Holder("booking", booking.id, org, user, booking.grant, booking.start, booking.end)


def _health(host: str, roster: Roster, *, busy: bool, is_served: bool) -> Health:
    if host in roster.quarantined:
        return "quarantined"
    if host in roster.drained:
        return "draining" if busy else "drained"
    return "up" if is_served and not roster.shortfall(host) else "down"


def _outage(roster: Roster, worker: str | None) -> str | None:
    if worker is None:
        return "No worker serves it."
    if not roster.workers[worker].incarnation or roster.workers[worker].leaving:
        return f"Its worker, {worker}, is not running."
    if not roster.workers[worker].takes_work:
        return f"Its worker, {worker}, is yet to be restarted on the yard's version."
    return None


def _reason(host: str, roster: Roster, outage: str | None, caller: Caller) -> str | None:
    """A tenant is told the chief cause, and the operator every one."""
    drained = roster.why_drained(host) if host in roster.drained else None
    causes, trouble = [roster.quarantined.get(host), drained, outage], roster.trouble(host)
    if not caller.is_operator:
        return next(filter(None, causes), trouble and "Some or all of it is out of service.")
    if trouble:  # It may begin with the outage, and go on to the remedy.
        causes = [*(cause for cause in causes if cause and cause not in trouble), trouble]
    return " ".join(filter(None, causes)) or None
