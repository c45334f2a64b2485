"""An endless job that is paid from credit has its limit renewed, an hour at a time."""

from collections.abc import Iterator

from podyard.base.units import YEAR_S, Instant
from podyard.domain.lifecycle import JobRecord
from podyard.messages import events as ev
from podyard.messages.facts import State
from podyard_scheduler.admission.credit import DEFAULT_LIMIT_S
from podyard_scheduler.admission.quotas import Quotas
from podyard_scheduler.stage import Stage, on_job
from podyard_scheduler.state import SchedulerState

LEAD_S = 900
"""How long before its limit an instance is renewed, and so how long the scheduler may be away."""


class Renewals(Stage):
    def __init__(self, state: SchedulerState, quotas: Quotas) -> None:
        self._credit, self._quotas = state.credit, quotas
        self._running: dict[str, JobRecord] = {}
        self._due: Instant | None = None
        for job in state.jobs.live.values():
            self._follow(job)

    @property
    def due(self) -> Instant | None:
        return self._due

    @on_job(ev.AttemptStarted, ev.AttemptClosed)
    def _follow(self, job: JobRecord, *_: object) -> None:
        renewable = job.submitted.request.task.endless and job.state == State.RUNNING
        if renewable and job.attempts[-1].grant.limit_s < YEAR_S:
            self._running[job.id] = job
        else:
            self._running.pop(job.id, None)

    def decide(self, now: Instant) -> Iterator[ev.Event]:
        for job in list(self._running.values()):
            attempt, credit = job.attempts[-1], self._credit[job.org]
            if now < _due(job) or job.stop_reason or attempt.recall:
                continue
            grant = attempt.grant
            allowed_ticks = self._quotas.ticks_left(job.org, job.submitted.user, now)
            free_ticks = min(credit.balance_ticks - credit.held_ticks, max(allowed_ticks, 0))
            ticks = grant.hold_ticks + int(free_ticks)
            limit_s = grant.price.seconds_covered(ticks, grant.limit_s + DEFAULT_LIMIT_S)
            if limit_s > grant.limit_s:
                more = grant.price.ticks_for(limit_s) - grant.hold_ticks
                yield ev.LimitExtended(*job.ref(attempt), limit_s, more)
        self._due = min((at for at in map(_due, self._running.values()) if at > now), default=None)


def _due(job: JobRecord) -> Instant:
    attempt = job.attempts[-1]
    return (attempt.started_at or 0.0) + attempt.grant.limit_s - LEAD_S
