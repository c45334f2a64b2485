"""The production scheduler on a virtual clock.

The driver stands in for the other services alone. It tells the core of arrivals, ends and charges
with the journal's own events, and takes down what the core decides.
"""

import copy
import heapq
import itertools
import math
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec import structs

from podyard.base.errors import Code, PodyardError
from podyard.base.units import YEAR_S
from podyard.config.fleet import Fleet
from podyard.domain.sealing import KEY_BYTES, Sealer
from podyard.messages import events as ev
from podyard.messages.facts import Enrolment, Outcome, State
from podyard_replay.arrivals import Arrivals, wanted_milli
from podyard_replay.runs import Replayed, Run
from podyard_replay.traces.trace import Skip, Trace, TraceJob
from podyard_scheduler.core import Scheduler, SchedulerState

Progress = Callable[[int, int], None]
"""Is told how many jobs are dealt with, and how many there are."""

_WORKER = "replay"
_AMPLE_TICKS = 2**100
_STRIDE = 256
_YEAR_9000 = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
"""The calendar in which results are written ends soon after."""


@dataclass(slots=True)
class _Live:
    """A job that is queued, or running."""

    job: TraceJob
    attempts: int = 0
    run: Run | None = None
    """Its latest."""


class VirtualYard:
    """A scheduler whose hosts are all up, and whose orgs never run out of credit."""

    def __init__(self, trace: Trace, fleet: Fleet, policy: str, gpu: str | None = None) -> None:
        self._core = core = Scheduler(
            SchedulerState(),
            sqlite3.connect(":memory:"),
            entropy=bytes,
            sealer=Sealer(bytes(KEY_BYTES)),
            policy=policy,
            only_plans=True,
        )
        self.queued: dict[str, _Live] = {}
        self._running: dict[str, _Live] = {}
        self._ends: list[tuple[float, int, str, Run, bool]] = []
        self._serials = itertools.count()
        self._count = 0
        start = trace.jobs[0].submit if trace.jobs else 0
        orgs = dict.fromkeys(job.org for job in trace.jobs)
        for event in (
            ev.FleetDeclared(fleet),
            ev.WorkerEnrolled(_WORKER, Enrolment("", "")),
            ev.WorkerJoined(_WORKER, "1", 0),
            *(ev.CreditAdded(org, _AMPLE_TICKS, "replay") for org in orgs),
        ):
            core.apply(event, start)
        self._arrivals = Arrivals(trace, fleet, core.planning.plan.offers, gpu)
        self._arrivals.notes.update(trace.notes)
        self.result = Replayed(fleet, copy.deepcopy(trace.skipped), self._arrivals.notes)

    def submit(self, job: TraceJob, now: float) -> None:
        """Raises `Skip` if the fleet could never run it."""
        self._count += 1
        event = self._arrivals.event(job, f"job-{self._count}")
        self.queued[event.job] = _Live(job)
        self._core.apply(event, now)

    def decide(self, now: float) -> list[Run]:
        """One pass of the scheduler, and the runs that it starts."""
        runs, before = self.result.runs, len(self.result.runs)
        for event in self._core.decide(now):
            self._core.apply(event, now)
            if isinstance(event, ev.JobPlaced):
                live = self._running[event.job] = self.queued.pop(event.job)
                live.attempts += 1
                live.run = Run.of(live.job, now, event.grant, live.run)
                runs.append(live.run)
                self._expect_end(event.job, live.run)
            elif isinstance(event, ev.AttemptPreempted):
                run = self._running[event.job].run
                assert run
                run.preempt(now)
                self._expect_end(event.job, run)
            elif isinstance(event, ev.JobWithdrawn):
                self.skip(self.queued.pop(event.job).job, event.reason)
        return runs[before:]

    def _expect_end(self, job_id: str, run: Run) -> None:
        heapq.heappush(self._ends, (run.end, next(self._serials), job_id, run, run.preempted))

    def next_end(self) -> float:
        """A run that is preempted no longer ends when it was first expected to."""
        while self._ends:
            end, _, _, run, preempted = self._ends[0]
            if preempted == run.preempted:
                return end
            heapq.heappop(self._ends)
        return math.inf

    def release(self, now: float) -> Iterator[Run]:
        """Close and charge the runs that have ended. Those that were preempted queue again."""
        while self.next_end() <= now:
            _, _, job_id, run, _ = heapq.heappop(self._ends)
            live = self._running.pop(job_id)
            if run.preempted:
                self.queued[job_id] = live
            closed = ev.AttemptClosed(
                job_id,
                run.job.org,
                live.attempts,
                outcome=Outcome.PREEMPTED if run.preempted else Outcome.SUCCEEDED,
                state=State.QUEUED if run.preempted else State.SUCCEEDED,
                ran=False,  # So that it awaits no certificate.
                reported=False,
                billed_s=run.price.billed_s(run.seconds),
            )
            ticks = run.price.ticks_for(run.seconds)
            self._core.apply(closed, run.end)
            self._core.apply(ev.JobCharged(job_id, run.job.org, live.attempts, ticks), run.end)
            yield run

    def withdraw_all(self, now: float) -> list[TraceJob]:
        withdrawn, self.queued = self.queued, {}
        for job_id, live in withdrawn.items():
            self._core.apply(ev.JobWithdrawn(job_id, live.job.org, State.STOPPED, ""), now)
        return [live.job for live in withdrawn.values()]

    def deadline(self, now: float) -> float:
        """When time alone may start a job, or preempt one."""
        deadline = self._core.next_deadline() if self.queued else None
        return deadline if deadline is not None and deadline > now else math.inf

    def skip(self, job: TraceJob, reason: str) -> None:
        self.result.skipped.add(reason, f"line {job.line}" if job.line else job.id)


def replay(
    trace: Trace,
    fleet: Fleet,
    policy: str = "default",
    gpu: str | None = None,
    progress: Progress = lambda done, total: None,
) -> Replayed:
    """At each instant: release what has ended, queue what has arrived, and make one pass."""
    yard, jobs = VirtualYard(trace, fleet, policy, gpu), trace.jobs
    arrived = dealt_with = 0
    now = -math.inf
    while arrived < len(jobs) or yard.next_end() < math.inf:
        next_arrival = jobs[arrived].submit if arrived < len(jobs) else math.inf
        now = min(next_arrival, yard.next_end(), yard.deadline(now))
        for run in yard.release(now):
            dealt_with += not run.preempted
            if dealt_with % _STRIDE == 0:
                progress(dealt_with, len(jobs))
        while arrived < len(jobs) and jobs[arrived].submit <= now:
            try:
                yard.submit(jobs[arrived], now)
            except Skip as skip:
                yard.skip(jobs[arrived], str(skip))
                dealt_with += 1
            arrived += 1
        yard.decide(now)
    for job in yard.withdraw_all(now):
        yard.skip(job, "It was still queued when the fleet had gone idle.")
    if trace.dated and now > _YEAR_9000:
        raise PodyardError(
            Code.BAD_REQUEST,
            f"The jobs of {trace.source} would keep this fleet busy past the year 9000. "
            "Check their run times, or give a larger fleet.",
        )
    progress(len(jobs), len(jobs))
    return yard.result


def pack(
    trace: Trace,
    fleet: Fleet,
    policy: str = "default",
    gpu: str | None = None,
    progress: Progress = lambda done, total: None,
) -> tuple[Replayed, list[tuple[int, int]]]:
    """Jobs arrive one at a time and never leave; one that fits nowhere is dropped.

    Also gives the thousandths of devices that had been asked for and given out, after each job.
    """
    yard, curve = VirtualYard(trace, fleet, policy, gpu), []
    asked = allocated = 0
    for number, job in enumerate(trace.jobs, 1):
        with suppress(Skip):
            yard.submit(structs.replace(job, limit_s=YEAR_S), 0)
        allocated += sum(run.milli for run in yard.decide(0))
        yard.withdraw_all(0)
        asked += wanted_milli(job, fleet)
        curve.append((asked, allocated))
        if number % _STRIDE == 0 or number == len(trace.jobs):
            progress(number, len(trace.jobs))
    return yard.result, curve
