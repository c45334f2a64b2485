"""Ending a job that has not ended, wherever it is."""

from collections.abc import Iterator

from podyard.domain.lifecycle import JobRecord
from podyard.messages.events import ArrayCut, Event, JobWithdrawn, StopRequested
from podyard.messages.facts import LIVE, State
from podyard.messages.reasons import ReasonCode


def may_be_stopped(job: JobRecord) -> bool:
    return job.state in LIVE and not job.stop_reason


def stop(
    job: JobRecord,
    reason: str,
    state: State = State.STOPPED,
    *,
    code: ReasonCode | None = None,
    user: str | None = None,
) -> Iterator[Event]:
    """An array that is stopped takes its jobs with it. In any other state, it only gets no more."""
    if job.submitted.is_array:
        if job.state in LIVE and not job.cut:
            yield ArrayCut(job.id, job.org, state, reason, code)
        if state == State.STOPPED and may_be_stopped(job):
            yield StopRequested(job.id, job.org, reason, user)
    elif job.state == State.QUEUED:
        yield JobWithdrawn(job.id, job.org, state, reason, code, user)
    elif may_be_stopped(job):
        yield StopRequested(job.id, job.org, reason, user)
