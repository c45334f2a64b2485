"""Adding to a job's limit, where that breaks no promise, booking or quota, and can be paid for."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from msgspec import Raw

from podyard.base.errors import Code, PodyardError
from podyard.base.money import format_ticks
from podyard.base.units import YEAR_S, Instant, format_duration
from podyard.domain.core import Answer, Handler
from podyard.domain.lifecycle import JobRecord
from podyard.messages import api
from podyard.messages import events as ev
from podyard.messages.api import Caller, Endpoint
from podyard.messages.facts import LIVE, State
from podyard.messages.requests import Extend, JobId
from podyard_scheduler.admission import quota_words
from podyard_scheduler.admission.arrays import Arrays
from podyard_scheduler.admission.credit import DEFAULT_LIMIT_S
from podyard_scheduler.admission.quota_terms import Want
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.attempts.commands import require_a_record
from podyard_scheduler.intake.affordability import check_affordable
from podyard_scheduler.planning.stage import Planning
from podyard_scheduler.stage import Stage
from podyard_scheduler.state import SchedulerState, allotment_name
from podyard_scheduler.views.stage import Views


class _Jobs(NamedTuple):
    """A job, or an array with those of its jobs that have not ended. They go together."""

    queued: list[JobRecord]
    placed: list[JobRecord]


class Extensions(Stage):
    def __init__(
        self,
        state: SchedulerState,
        arrays: Arrays,
        quotas: Quotas,
        planning: Planning,
        views: Views,
    ) -> None:
        self._state, self._live, self._arrays = state, state.jobs.live, arrays
        self._quotas, self._planning, self._views = quotas, planning, views

    def handlers(self) -> Mapping[Endpoint[Any, Any], Handler]:
        return {api.EXTEND: self._extend}

    def _extend(self, caller: Caller, request: Extend, now: Instant) -> Answer[Raw]:
        job = self._require(caller, request.id)
        if not (request.key and any(each.key == request.key for each in job.extensions)):
            jobs, by_s = self._jobs_of(job), request.by_s
            self._planning.plan.planner.promises.keep_all(now)
            if refusal := self._refusal(job, jobs, by_s, now):
                raise PodyardError(refusal.code, f"{refusal} {self._most(job, jobs, by_s, now)}")
            yield from self._events(jobs, request, caller.user)
        return self._views.get(caller, JobId(job.id), now)

    def _require(self, caller: Caller, job_id: str) -> JobRecord:
        listing = self._views.listing
        caller.check_owns(listing.original(caller.org, job_id).user, job_id, "extend")
        if (state := listing.state_of(caller.org, job_id)) not in LIVE:
            raise _bad(f"{job_id} has ended, as {state}. `podyard rerun --resume` goes on with it.")
        require_a_record(listing, caller.org, job_id, "Extend")
        job = self._live[job_id]
        if job.submitted.instance:
            raise _bad(f"{job_id} is a group's instance, which runs until it is stopped.")
        if job.stop_reason:
            raise _bad(f"{job_id} is being stopped.")
        if job.submitted.request.booking and job.limit_s is None:
            raise _bad(f"{job_id} may run until its booking ends, and no longer.")
        return job

    def _jobs_of(self, job: JobRecord) -> _Jobs:
        array, jobs = self._arrays.get(job.id), _Jobs([], [])
        for each in (job, *(self._live[name] for name in (array.unsettled if array else ()))):
            if each.state == State.QUEUED:
                jobs.queued.append(each)
            elif each.state in LIVE and not each.stop_reason:
                jobs.placed.append(each)
        if unheld := next((each for each in jobs.placed if not each.attempts[-1].held), None):
            raise PodyardError(Code.UNAVAILABLE, f"{unheld.id} is just starting. Try again.")
        return jobs

    def _events(self, jobs: _Jobs, request: Extend, user: str) -> Iterator[ev.Event]:
        for job in jobs.queued + jobs.placed:
            limit_s = self._limit_s(job) + request.by_s
            if job.state != State.QUEUED:
                ticks = _more_ticks(job, request.by_s)
                yield ev.LimitExtended(*job.ref(job.attempts[-1]), limit_s, ticks)
            yield ev.JobExtended(job.id, job.org, limit_s, user, request.key)

    def _limit_s(self, job: JobRecord) -> int:
        if job.state != State.QUEUED:
            return job.attempts[-1].grant.limit_s
        longest_s = self._quotas.longest_s(job.org, job.submitted.user)
        return job.limit_s or min(DEFAULT_LIMIT_S, longest_s)

    # What stands in the way

    def _most(self, job: JobRecord, jobs: _Jobs, refused_s: int, now: Instant) -> str:
        def is_refused(by_s: int) -> bool:
            return self._refusal(job, jobs, by_s, now) is not None

        most_s = bisect_left(range(1, refused_s), True, key=is_refused)
        could = f"up to {format_duration(most_s)} more" if most_s else "no more"
        return f"It keeps the limit that it has, and could have {could}."

    def _refusal(self, job: JobRecord, jobs: _Jobs, by_s: int, now: Instant) -> PodyardError | None:
        try:
            if max(map(self._limit_s, jobs.queued + jobs.placed)) + by_s > YEAR_S:
                raise _bad("A limit is a year at most.")
            if jobs.queued:
                choices, limit_s = (
                    self._planning.plan.choices_for(job.submitted),
                    max(map(self._limit_s, jobs.queued)),
                )
                check_affordable(
                    self._state, self._quotas, job.submitted, choices, limit_s + by_s, now
                )
            self._check_the_money(job, jobs.placed, by_s, now)
            self._check_the_hosts(jobs, by_s, now)
        except PodyardError as refusal:
            return refusal
        return None

    def _check_the_money(
        self, job: JobRecord, placed: list[JobRecord], by_s: int, now: Instant
    ) -> None:
        if not placed or allotment_name(job.submitted):
            return
        currency, credit = self._state.roster.require_fleet().currency, self._state.credit[job.org]
        ticks = sum(_more_ticks(each, by_s) for each in placed)
        if ticks > (available := max(credit.balance_ticks - credit.held_ticks, 0)):
            raise PodyardError(
                Code.INSUFFICIENT_CREDIT,
                f"{format_duration(by_s)} more costs {currency} {format_ticks(ticks)}, and "
                f"{format_ticks(available)} is available: short by "
                f"{format_ticks(ticks - available)}.",
            )
        if not self._quotas.caps(job.org, job.submitted.user):
            return
        last = max(placed, key=_ends_at)
        grant = last.attempts[-1].grant
        longer = Want(grant.ask.gpu, 0, ticks, now, max(map(self._limit_s, placed)) + by_s)
        devices = Want.of(grant.ask, 0, now, by_s, preemptible=grant.preemptible)
        for want in (longer, devices._replace(booked_from=max(_ends_at(last), now + 1))):
            if breach := self._planning.plan.allowances.breach_by(
                job.org, job.submitted.user, want
            ):
                raise quota_words.refusal(breach, currency)

    def _check_the_hosts(self, jobs: _Jobs, by_s: int, now: Instant) -> None:
        """It tries the longer limits on the plan, and then puts that back as it was."""
        plan = self._planning.plan
        with ExitStack() as undo:
            for job in jobs.placed:
                grant, until = job.attempts[-1].grant, _ends_at(job) + by_s
                if grant.ends_by is not None and until > grant.ends_by:
                    raise _not_free("That would take it past the end of its booking.")
                for stock, host in () if grant.preemptible else plan.timeline.hosts_of(job):
                    if not host.can_stay(job.id, until):
                        raise _not_free("Its devices are booked before that would end.")
                    ends, seat = host.occupants[job.id]
                    undo.callback(stock.occupy, host, job.id, seat, ends)
                    stock.occupy(host, job.id, seat, until)
            for job in jobs.queued:
                if head := plan.planner.queue.heads.get(job.id):
                    undo.callback(head.ticket.ask_for, head.ticket.asked_s, head.ticket.length_s)
                    head.ticket.ask_for(self._limit_s(job) + by_s, self._limit_s(job) + by_s)
            if not plan.planner.promises.could_keep_all(now):
                raise _not_free("That would delay a job that has been promised its start.")


def _ends_at(job: JobRecord) -> Instant:
    attempt = job.attempts[-1]
    return (attempt.started_at or attempt.placed_at) + attempt.grant.limit_s


def _more_ticks(job: JobRecord, by_s: int) -> int:
    grant = job.attempts[-1].grant
    return grant.price.ticks_for(grant.limit_s + by_s) - grant.hold_ticks


def _bad(message: str) -> PodyardError:
    return PodyardError(Code.BAD_REQUEST, message)


def _not_free(message: str) -> PodyardError:
    return PodyardError(Code.NOT_FREE, message)
