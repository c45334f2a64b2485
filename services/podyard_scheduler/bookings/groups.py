"""The scheduler's side of instance groups. An instance is a job that holds one whole host for as
long as capacity wants it. The group's own jobs run on those hosts, at no further charge."""

from collections.abc import Callable, Iterator

from podyard.base.errors import Code, PodyardError, suggestion
from podyard.base.money import format_ticks
from podyard.base.units import YEAR_S, Instant
from podyard.domain.assignment import host_matches
from podyard.domain.lifecycle import JobRecord
from podyard.hardware.names import NONE, Ask
from podyard.messages import events as ev
from podyard.messages.facts import LIVE, State
from podyard.messages.requests import JobSpec
from podyard.messages.tasks import GroupInstance
from podyard_scheduler.attempts.stopping import stop
from podyard_scheduler.intake.sizing import whole_host
from podyard_scheduler.placement.partition import Layout
from podyard_scheduler.planning.stage import MOVES_A_JOB, Planning
from podyard_scheduler.stage import Stage, on, on_job
from podyard_scheduler.state import SchedulerState, allotment_name, group_name


class Groups(Stage):
    def __init__(self, state: SchedulerState, planning: Planning) -> None:
        self._state, self._planning = state, planning
        self._hosts: dict[str, tuple[str, str]] = {}
        """The group and the host of each instance that has an open attempt."""
        self._jobs: dict[str, dict[str, JobRecord]] = {}
        """Each group's own jobs that have not ended."""
        self._queued: dict[tuple[str, GroupInstance], dict[str, JobRecord]] = {}
        """The instances that wait for a host. Those of one org and task are alike."""
        for job in state.jobs.live.values():
            self._follow(job)

    @on(ev.GroupDeclared)
    def _declare(self, event: ev.GroupDeclared, at: Instant) -> None:
        name = group_name(event.org, event.group)
        before, self._state.groups[name] = self._state.groups.get(name), event
        if name in self._jobs and (before and before.machine) != event.machine:
            self._planning.rewind()

    @on(ev.GroupRemoved)
    def _remove(self, event: ev.GroupRemoved, at: Instant) -> None:
        name = group_name(event.org, event.group)
        self._state.groups.pop(name, None)
        if self._planning.built:
            self._planning.built.timeline.dissolve(name)

    @on(ev.GroupShort)
    def _note_shortfall(self, event: ev.GroupShort, at: Instant) -> None:
        if event.reason is None:
            self._state.short.pop(group_name(event.org, event.group), None)
        else:
            self._state.short[group_name(event.org, event.group)] = event

    @on(ev.InstanceRequested)
    def _note_request(self, event: ev.InstanceRequested, at: Instant) -> None:
        self._state.requested[event.job] = event

    @on(ev.InstanceDismissed)
    def _note_dismissal(self, event: ev.InstanceDismissed, at: Instant) -> None:
        job = self._state.jobs.live.get(event.job)
        if event.job in self._state.requested or (job and not _is_ending(job)):
            self._state.dismissed[event.job] = event

    @on_job(*MOVES_A_JOB)
    def _follow(self, job: JobRecord, *_: object) -> None:
        request = job.submitted.request
        if isinstance(request.task, GroupInstance):
            self._follow_instance(job, request.task)
        elif request.group is not None:
            group = group_name(job.org, request.group)
            self._jobs.setdefault(group, {})[job.id] = job
            if job.state not in LIVE:
                del self._jobs[group][job.id]
                if not self._jobs[group]:
                    del self._jobs[group]

    def _follow_instance(self, job: JobRecord, task: GroupInstance) -> None:
        self._state.requested.pop(job.id, None)
        if _is_ending(job):
            self._state.dismissed.pop(job.id, None)
        alike = self._queued.setdefault((job.org, task), {})
        if job.state == State.QUEUED:
            alike[job.id] = job
        else:
            alike.pop(job.id, None)
        if not alike:
            del self._queued[job.org, task]
        if job.state in (State.STARTING, State.RUNNING):
            self._hosts[job.id] = group_name(job.org, task.group), job.attempts[-1].grant.hosts[0]
        else:
            self._hosts.pop(job.id, None)

    def placed_jobs(self, org: str, group: str) -> dict[str, JobRecord]:
        jobs = self._jobs.get(group_name(org, group), {})
        return {job.id: job for job in jobs.values() if job.attempts}

    def eviction(self, job: JobRecord) -> str | None:
        """Why a job's open attempt has lost its place in a group, if it has."""
        if job.submitted.request.group is not None:
            group, held = allotment_name(job.submitted), set(self._hosts.values())
            for host in job.attempts[-1].grant.hosts:
                if (group, host) not in held:
                    return f"The group's instance on {host} has ended."
        return None

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        state = self._state
        for wanted in list(state.requested.values()):
            yield _instance(wanted, self._planning.plan.offers.layout)
        for job_id, dismissal in list(state.dismissed.items()):
            yield from stop(state.jobs.live[job_id], dismissal.reason)
        for group in [group for group in self._jobs if group not in state.groups]:
            for job in list(self._jobs[group].values()):
                yield from stop(job, f"Its group, {job.submitted.request.group}, was deleted.")

    def tell_shortfalls(self, hour_to_pay: Callable[[JobRecord], int]) -> Iterator[ev.Event]:
        """Capacity answers for groups, and does not follow anyone's credit."""
        told = {(each.org, each.group): each.reason for each in self._state.short.values()}
        unpaid: dict[tuple[str, str], list[int]] = {group: [] for group in told}
        for (org, seat), alike in self._queued.items():
            if ticks := hour_to_pay(next(iter(alike.values()))):
                unpaid.setdefault((org, seat.group), []).extend([ticks] * len(alike))
        for (org, group), hours in unpaid.items():
            if (reason := self._shortfall(org, hours)) != told.get((org, group)):
                yield ev.GroupShort(org, group, reason)

    def _shortfall(self, org: str, hours_ticks: list[int]) -> str | None:
        credit, count, cost = self._state.credit[org], len(hours_ticks), sum(hours_ticks)
        available = max(credit.balance_ticks - credit.held_ticks, 0)
        if cost <= available:
            return None
        return (
            f"Waiting for credit. An hour of {count} more instance{'s' * (count != 1)} costs "
            f"{self._state.roster.require_fleet().currency} {format_ticks(cost)}, and "
            f"{format_ticks(available)} is available: short by {format_ticks(cost - available)}. "
            "Ask the operator for credit."
        )

    def capacity(self, org: str, name: str) -> Ask:
        """All the devices of a group."""
        if (group := self._state.groups.get(group_name(org, name))) is None:
            known = [each.group for each in self._state.groups.values() if each.org == org]
            raise PodyardError(
                Code.NOT_FOUND, f"{org} has no instance group {name!r}.{suggestion(name, known)}"
            )
        machine = self._state.roster.require_fleet().machines.get(group.machine)
        if machine is None or not group.size:
            raise PodyardError(
                Code.NEVER_FITS, f"The group {name} has no instances. Resize it first."
            )
        if machine.gpu is None:
            return Ask(NONE, 0)
        return Ask(machine.gpu, machine.gpus * group.size, machine.milli)


class Shortfalls(Stage):
    """After each pass, tells capacity what credit its groups lack."""

    def __init__(self, groups: Groups, planning: Planning) -> None:
        self._groups, self._planning, self._told_at = groups, planning, 0

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        if self._told_at != self._planning.passes:
            yield from self._groups.tell_shortfalls(self._planning.plan.outlook.hour_to_pay)
            self._told_at = self._planning.passes


def _is_ending(job: JobRecord) -> bool:
    return job.state not in LIVE or job.stop_reason is not None


def _instance(wanted: ev.InstanceRequested, layout: Layout) -> ev.JobSubmitted:
    partitions = (
        partition
        for partition in layout.partitions
        if any(host_matches(host, glob) for glob in wanted.hosts for host in partition.hosts)
    )
    partition = next(partitions, None)
    ask = whole_host(partition) if partition else Ask(NONE, 0)
    limit_s = YEAR_S if partition and partition.terms.reservation else None
    task = GroupInstance(wanted.group, wanted.hosts)
    request = JobSpec(task, gpu=str(ask), limit_s=limit_s, name=wanted.name)
    return ev.JobSubmitted(wanted.job, wanted.org, wanted.user, request, (ask,))
