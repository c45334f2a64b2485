"""A running yard's own jobs, from its journal, as a trace."""

import math

from podyard.base.errors import Code, PodyardError
from podyard.base.home import Home
from podyard.base.units import Instant
from podyard.config.fleet import Fleet
from podyard.domain.lifecycle import JobRecord, Jobs
from podyard.journal.stream import Journal
from podyard.messages import events as ev
from podyard.messages.facts import FREE, LIVE
from podyard_launcher.admin import operate
from podyard_replay.traces.trace import Trace, TraceJob, limit

_INSTANT_S = 1e-6


async def read_history(home: Home) -> tuple[Trace, Fleet]:
    """Every org's jobs, and the fleet that the yard has today."""
    history = History()
    async with operate(home) as operator:
        journal = Journal(operator.bus)
        last = await journal.last_seq()
        async with journal.entries() as entries:
            async for seq, entry in entries:
                for event in entry.events:
                    history.apply(event, entry.at)
                if seq >= last:
                    break
    return history.finish()


class History:
    def __init__(self) -> None:
        self._trace, self._jobs = Trace("the yard's history", dated=True), Jobs()
        self._fleet: Fleet | None = None
        self._order: dict[str, int] = {}
        self._arrays: dict[str, JobRecord] = {}

    def apply(self, event: ev.Event, at: Instant) -> None:
        if isinstance(event, ev.FleetDeclared):
            self._fleet = event.fleet
        elif isinstance(event, ev.JobEvent) and (job := self._jobs.apply(event, at)):
            self._order.setdefault(job.id, len(self._order))
            if job.submitted.is_array:
                self._arrays[job.id] = job
            elif job.settled:
                self._add(job)

    def finish(self) -> tuple[Trace, Fleet]:
        for job in self._jobs.live.values():
            if not job.submitted.is_array:
                self._add(job)
        if self._fleet is None or not self._jobs.count:
            raise PodyardError(
                Code.NOT_FOUND, "This yard has had no jobs yet, so it has no history."
            )
        self._trace.jobs.sort(key=lambda job: (job.submit, self._order[job.id]))
        return self._trace, self._fleet

    def _add(self, job: JobRecord) -> None:
        """It runs for as long as all its attempts did, but for those that the yard lost."""
        trace, request = self._trace, job.submitted.request
        runs_s = [
            min(each.report.run_s, each.grant.limit_s)
            for each in job.attempts
            if each.report and each.report.run_s is not None and each.report.outcome not in FREE
        ]
        if job.state in LIVE:
            trace.skipped.add("It had not ended.", job.id)
            return
        if not runs_s:
            trace.skipped.add("It never ran to an end.", job.id)
            return
        if request.booking or request.group:
            trace.notes["Jobs of bookings and groups queued, and paid, like any other"] += 1
        if len(runs_s) > 1:
            trace.notes["Jobs of several attempts ran once, for as long as all of them"] += 1
        # The jobs of an array are submitted a few at a time, but were all asked for at once.
        asked_for = self._arrays.get(job.submitted.array or "", job)
        if asked_for.submitted.awaits:
            trace.notes["Jobs that came after others arrived when those had ended"] += 1
        names = request.gpu or [str(ask) for ask in job.submitted.asks]
        duration = max(math.fsum(runs_s), _INSTANT_S)
        trace.jobs.append(
            TraceJob(
                id=job.id,
                submit=asked_for.admitted_at,
                duration=duration,
                limit_s=limit(max(job.attempts[-1].grant.limit_s, duration)),
                org=job.org,
                gpu=names if isinstance(names, str) else ",".join(names),
                cpu=request.cpu,
                memory_mib=request.memory_mib,
                zone=request.zone,
                within=request.within,
                priority=request.priority,
                user=job.submitted.user,
                preemptible=request.preemptible,
            )
        )
