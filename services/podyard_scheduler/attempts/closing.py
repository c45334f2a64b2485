"""How an attempt ended. Reports, stops, refusals and lost workers race; this alone decides."""

from collections.abc import Iterator, Mapping
from typing import Any

from podyard.base.units import Instant
from podyard.domain.core import Answer, Handler
from podyard.domain.faults import Blame
from podyard.domain.lifecycle import Attempt, JobRecord
from podyard.domain.roster import Roster
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE, Instance, Outcome, Report, State
from podyard.messages.reasons import ReasonCode
from podyard.messages.replies import Stopping
from podyard.messages.requests import StopJobs
from podyard_scheduler.attempts import dispositions
from podyard_scheduler.attempts.dispositions import AS_REPORTED, MAX_RETRIES, Again, Disposition
from podyard_scheduler.attempts.stopping import may_be_stopped, stop
from podyard_scheduler.bookings.groups import Groups
from podyard_scheduler.stage import Stage, on, on_job
from podyard_scheduler.state import SchedulerState

_Cause = tuple[Disposition, str | None]


class Closing(Stage):
    def __init__(self, state: SchedulerState, groups: Groups) -> None:
        self._state, self._roster, self._groups = state, state.roster, groups
        jobs = state.jobs.live.values()
        self._placed = {job.id: job for job in jobs if job.attempts and not job.attempts[-1].closed}
        self._to_look_at = self._placed | {job.id: job for job in jobs if job.faulted_in}

    @on_job(ev.JobPlaced)
    def _open(self, job: JobRecord, *_: object) -> None:
        self._placed[job.id] = job

    @on_job(
        ev.AttemptEnded,
        ev.AttemptRejected,
        ev.AttemptAbandoned,
        ev.CreditRefused,
        ev.InstanceStood,
        ev.JobFaulted,
    )
    def _look_at(self, job: JobRecord, *_: object) -> None:
        self._to_look_at[job.id] = job

    @on_job(ev.StopRequested)
    def _wait_no_longer(self, job: JobRecord, *_: object) -> None:
        if job.id in self._placed and job.attempts[-1].abandoned_by:
            self._to_look_at[job.id] = job

    @on(
        ev.WorkerJoined,
        ev.WorkerLeaving,
        ev.WorkerLost,
        ev.WorkerRemoved,
        ev.HostsDrained,
        ev.HardwareReported,
    )
    def _look_at_all(self, *_: object) -> None:
        self._to_look_at |= self._placed

    @on_job(ev.AttemptClosed)
    def _shut(self, job: JobRecord, *_: object) -> None:
        self._placed.pop(job.id, None)
        self._to_look_at.pop(job.id, None)
        if instance := job.submitted.instance:
            self._to_look_at |= self._groups.placed_jobs(job.org, instance.group)

    @on(ev.StopOrdered)
    def _order_stops(self, event: ev.StopOrdered, at: Instant) -> None:
        wanted = event.labels.items()
        for job in self._state.jobs.live.values():
            labelled = job.org == event.org and wanted <= job.submitted.request.labels.items()
            allowed = job.submitted.user == event.user or not event.only_own
            if labelled and allowed and may_be_stopped(job) and not job.submitted.array:
                self._state.stopping[job.id] = event.reason, event.user

    @on_job(ev.StopRequested, ev.JobWithdrawn, ev.AttemptClosed)
    def _strike_off(self, job: JobRecord, *_: object) -> None:
        if self._state.stopping and not may_be_stopped(job):
            self._state.stopping.pop(job.id, None)

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {api.STOP_MANY: self._stop_many}

    def _stop_many(self, caller: Caller, request: StopJobs, now: Instant) -> Answer[Stopping]:
        before = len(self._state.stopping)
        yield ev.StopOrdered(
            caller.org,
            request.labels,
            f"Stopped by {caller.user}.",
            caller.user,
            caller.role != "admin",
        )
        return Stopping(len(self._state.stopping) - before)

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        while self._to_look_at:
            for job in list(self._to_look_at.values()):
                with Blame(job):
                    yield from self._close(job)
                self._to_look_at.pop(job.id, None)
        for job_id, (reason, user) in list(self._state.stopping.items()):
            yield from stop(self._state.jobs.live[job_id], reason, user=user)

    def _close(self, job: JobRecord) -> Iterator[ev.Event]:
        if job.faulted_in:
            yield from _give_up(job)
            return
        attempt = job.attempts[-1]
        if attempt.closed:
            return
        if job.submitted.request.task.endless:
            yield from _close_stretch(job, attempt, self._roster)
        if cause := self._cause(job, attempt):
            yield close(job, attempt, *cause)
        elif not _is_told_to_end(job, attempt) and (why := _recall(attempt, self._roster)):
            reason = f"{why} It runs again, and {job.waiver(attempt)}."
            yield ev.AttemptRecalled(*job.ref(attempt), reason)

    def _cause(self, job: JobRecord, attempt: Attempt) -> _Cause | None:
        """Why the attempt is over, or None while it goes on."""
        if attempt.report and (retry := _retry(job, attempt.report)):
            return dispositions.RETRIED, retry
        if attempt.report:
            return AS_REPORTED[attempt.report.outcome], attempt.report.reason
        if attempt.rejection:
            return dispositions.REJECTED, attempt.rejection
        if attempt.refused:
            return dispositions.HOLD_REFUSED, "Billing could not hold the credit for its limit."
        instances = attempt.grant.instances
        if absent := [i for i in instances if not self._roster.is_alive(i.worker, i.incarnation)]:
            if self._awaits(job, attempt, absent):
                return None
            if attempt.recall:
                return AS_REPORTED[Outcome.INTERRUPTED], attempt.recall
            return dispositions.WORKER_LOST, f"The worker of {absent[0].host} was lost."
        eviction = self._groups.eviction(job)
        return (dispositions.EVICTED, eviction) if eviction else None

    def _awaits(self, job: JobRecord, attempt: Attempt, absent: list[Instance]) -> bool:
        """Whether the attempt waits for these hosts' workers, on which it may still be running.

        One that may write in a volume waits until it is known to have ended on all of them. A
        group's instance waits only for the sake of the group's jobs.
        """
        instance = job.submitted.instance
        if attempt.started_at is None or (
            instance and not self._groups.placed_jobs(job.org, instance.group)
        ):
            return False
        roster = self._roster
        has_ended = [
            attempt.abandoned_by.get(each.worker, False)
            or each.worker not in roster.workers
            or roster.drained.get(each.host, False)
            for each in absent
        ]
        if not (attempt.abandoned_by or any(has_ended)):
            return True
        return job.submitted.writes_a_volume and not (job.stop_reason or all(has_ended))


def close(
    job: JobRecord, attempt: Attempt, disposition: Disposition, reason: str | None
) -> ev.AttemptClosed:
    outcome, code = disposition.outcome, disposition.code
    if disposition.again is Again.NEVER:
        state = State(outcome)
    elif job.stop_reason:
        state, reason, code = State.STOPPED, job.stop_reason, ReasonCode.STOPPED
    elif attempt.started_at is not None and getattr(job.submitted.request.task, "stdin", None):
        state, reason = (
            State.LOST,
            "The yard ended it, at no charge. With its stdin spent, it cannot run again.",
        )
    elif (
        disposition.again is Again.A_FEW_TIMES
        and (losses := _count(job, Outcome.LOST)) >= MAX_RETRIES
    ):
        free = "" if any(each.closed_s for each in job.attempts) else ", at no charge"
        state, reason = State.LOST, f"The yard lost {losses + 1} attempts{free}. {reason}"
    else:
        state = State.QUEUED
    report = attempt.report
    return ev.AttemptClosed(
        *job.ref(attempt),
        outcome=outcome,
        state=state,
        ran=attempt.started_at is not None,
        reported=report is not None,
        billed_s=attempt.billed_s(report if disposition.billed else None),
        reason=reason,
        code=code,
    )


def _is_told_to_end(job: JobRecord, attempt: Attempt) -> bool:
    return bool(attempt.recall or attempt.preempted or job.stop_reason)


def _count(job: JobRecord, outcome: Outcome) -> int:
    return sum(1 for each in job.attempts if each.closed and each.closed.outcome == outcome)


def _retry(job: JobRecord, report: Report) -> str | None:
    """Why the job runs again, if it has failed and its owner asked for that."""
    retries = job.submitted.request.retries
    if report.outcome != Outcome.FAILED or (retry := _count(job, Outcome.FAILED) + 1) > retries:
        return None
    return f"{report.reason or 'It failed.'} This is retry {retry} of {retries}."


def _give_up(job: JobRecord) -> Iterator[ev.Event]:
    """End a job on which a service has failed. It is not tried again, as that would fail too."""
    reason = (
        f"The yard's {job.faulted_in[0]} service failed on this job, which is not its owner's "
        "fault. The operator can see why in the yard's logs."
    )
    if job.state == State.QUEUED:
        yield ev.JobWithdrawn(job.id, job.org, State.LOST, reason, ReasonCode.YARD_FAULT)
    elif job.state in LIVE:
        attempt = job.attempts[-1]
        yield ev.AttemptClosed(
            *job.ref(attempt),
            outcome=Outcome.LOST,
            state=State.LOST,
            ran=attempt.started_at is not None,
            reported=False,
            billed_s=attempt.closed_s,
            reason=reason,
            code=ReasonCode.YARD_FAULT,
        )


def _recall(attempt: Attempt, roster: Roster) -> str | None:
    """Why the attempt must give its hosts back, if it must."""
    for instance in attempt.grant.instances:
        if roster.drained.get(instance.host):
            return f"The operator drained {instance.host}."
        for card in instance.cards:
            if card in roster.withdrawn:
                return f"Its card {card} had a fault, and is withdrawn."
        if instance.worker in roster.workers and roster.workers[instance.worker].leaving:
            return "The yard stopped its worker."
    return None


def _close_stretch(job: JobRecord, attempt: Attempt, roster: Roster) -> Iterator[ev.Event]:
    """The whole steps that its worker has vouched for, if there are new ones.

    Our own clock would not do: it also runs while the worker is dead and nobody knows it yet.
    """
    grant, lead = attempt.grant, attempt.grant.instances[0]
    through_s = grant.price.whole_steps_s(min(attempt.stood_s, grant.limit_s))
    if through_s > attempt.closed_s and roster.is_alive(lead.worker, lead.incarnation):
        yield ev.StretchClosed(*job.ref(attempt), through_s)
