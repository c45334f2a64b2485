"""The part of capacity's core that answers for instance groups, and keeps them at their sizes."""

import sqlite3
from collections.abc import Iterator

from msgspec import Struct, field

from podyard.base.errors import PodyardError
from podyard.base.units import Instant, to_datetime
from podyard.domain.core import Answer
from podyard.domain.roster import Roster
from podyard.messages import events as ev
from podyard.messages.api import Caller
from podyard.messages.requests import ComputeCall
from podyard_capacity.compute import calls, managers, networks, schema
from podyard_capacity.compute.changes import Changes, stamped
from podyard_capacity.compute.links import FROM_THE_START, digest
from podyard_capacity.compute.members import Members
from podyard_capacity.compute.operations import Operations
from podyard_capacity.compute.project import Project
from podyard_capacity.compute.reconciler import Reconciler
from podyard_capacity.compute.reservations import Reservations
from podyard_capacity.compute.schema import Document, Manager
from podyard_capacity.compute.survey import Survey, set_aside
from podyard_capacity.compute.views import Views


class GroupsState(Struct):
    resources: dict[str, dict[str, Document]] = {}
    """For each org, by link."""
    members: Members = field(default_factory=Members)
    operations: int = 0


class Groups:
    def __init__(self, state: GroupsState, roster: Roster, history: sqlite3.Connection) -> None:
        self._state, self._members, self._roster = state, state.members, roster
        self._operations = Operations(history)
        self._provided: dict[str, dict[str, Document]] = {}
        self._plans: dict[str, managers.Plan | PodyardError] = {}
        self._pass_due, self._awaits_hosts = True, False
        self._retry_at: Instant | None = None

    def apply(self, event: ev.Event, at: Instant) -> None:
        self._pass_due |= self._members.apply(event, at)
        match event:
            case ev.AttemptClosed():
                self._pass_due |= self._awaits_hosts
            case ev.ResourceSaved():
                self._state.resources.setdefault(event.org, {})[event.path] = event.document
                self._plans.pop(event.path, None)
            case ev.ResourceDeleted():
                del self._state.resources[event.org][event.path]
                self._plans.pop(event.path, None)
            case ev.OperationDone():
                self._state.operations += 1
                self._operations.add(event)
            case ev.FleetDeclared():
                self._provided, self._plans = {}, {}

    def notice_hosts(self) -> None:
        """The roster has changed."""
        self._pass_due = True

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        self._pass_due |= self._retry_at is not None and self._retry_at <= now
        # Each event of a pass makes another due, so one that the loop cuts short is not lost.
        while self._pass_due and self._roster.fleet:
            self._pass_due = False
            reconciler = self._reconciler(Survey(self._roster, self._members), now)
            yield from reconciler.run()
            self._awaits_hosts = reconciler.awaits_hosts
            members = (m for group in self._members.groups.values() for m in group.wanted())
            self._retry_at = min((m.retry_at for m in members if m.retry_at > now), default=None)

    def next_deadline(self) -> Instant | None:
        return self._retry_at

    def answer(self, caller: Caller, call: ComputeCall, now: Instant) -> Answer[Document]:
        request, project = calls.Request(caller, call), self._project(caller.org)
        if request.reads:
            survey = Survey(self._roster, self._members)
            views = Views(project, self._members, survey, self._reconciler(survey, now))
            reserved = Reservations(caller.org, project.fleet, survey)
            return calls.Reader(project, views, reserved, self._operations).answer(request)
        key = call.query.get("requestId") or call.key or digest(self._state.operations, now).hex()
        if len(key) > 255:
            raise schema.bad_parameter("requestId", key, "Use a UUID.")
        timestamp = to_datetime(now).isoformat(timespec="milliseconds")
        changes = Changes(project, self._members, caller.user, timestamp, key)
        return (yield from calls.mutate(request, project, changes, self._operations))

    def _project(self, org: str) -> Project:
        fleet = self._roster.require_fleet()
        if org not in self._provided:
            empty = Project(org, fleet, {})
            provided = (
                stamped(each, empty.link(type(each), scope, each.name), FROM_THE_START)
                for scope, each in networks.provided(empty)
            )
            self._provided[org] = {each.self_link: schema.write(each) for each in provided}
        return Project(org, fleet, self._provided[org] | self._state.resources.get(org, {}))

    def _reconciler(self, survey: Survey, now: Instant) -> Reconciler:
        for group in self._members.groups.values():
            if group.link not in self._plans:
                project = self._project(group.org)
                try:
                    manager = project.get(Manager, group.link)
                    self._plans[group.link] = managers.plan(project, manager)
                except PodyardError as refusal:
                    self._plans[group.link] = refusal
        return Reconciler(self._members, self._plans, survey, set_aside(self._roster), now)
